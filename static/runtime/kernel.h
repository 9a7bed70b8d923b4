// The one signature that every kernel has.
#pragma once

#include <stdint.h>

namespace ait {

struct Context;  // each back end has its own

// Returns 0, or the device's error code.
using Kernel = int(const Context& context, const void* const* pointers, const int64_t* dims);

}  // namespace ait
