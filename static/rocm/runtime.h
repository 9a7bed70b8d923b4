// ROCm's side of gpu/runtime.h.
#pragma once

#include <hip/hip_runtime_api.h>

#include "runtime/kernel.h"

#define AIT_GPU(name) hip##name

namespace ait {

using DeviceProperties = hipDeviceProp_t;
using Selection = int;  // what a thread works on: a device

struct Context {
  hipStream_t stream;
  int multiprocessors;
};

}  // namespace ait
