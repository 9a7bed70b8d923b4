// The one signature that every kernel has.
#pragma once

#include <stdint.h>

namespace ait {

struct Context;  // each back end has its own

constexpr int kOperatorFailed = -1;

// Returns 0, kOperatorFailed, or the device's error code.
using Kernel = int(const Context& context, const void* const* pointers, const int64_t* dims);

}  // namespace ait
