// What a CUDA kernel's host side is given.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include "runtime/kernel.h"

namespace ait {

struct Context {
  cudaStream_t stream;
  int multiprocessors;
  decltype(&cuTensorMapEncodeTiled) encode_tensor_map;  // looked up at run time, so nothing links to the driver
};

}  // namespace ait
