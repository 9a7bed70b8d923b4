// Times work by the clock of the device that does it. A probe links one implementation.
#pragma once

#include <functional>

namespace probe {

// `start_work` may return before the work has ended.
double seconds_of(const std::function<void()>& start_work);

}  // namespace probe
