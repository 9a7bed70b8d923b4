// CUDA's side of gpu/runtime.h.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include "runtime/kernel.h"

#define AIT_GPU(name) cuda##name

namespace ait {

using DeviceProperties = cudaDeviceProp;
using Selection = CUcontext;  // what a thread works on

struct Context {
  cudaStream_t stream;
  int multiprocessors, multiprocessor_shared_bytes;
  // These are looked up at run time, so that nothing links to the driver.
  decltype(&cuTensorMapEncodeTiled) encode_tensor_map;
  decltype(&cuTensorMapEncodeIm2col) encode_window_map;
};

}  // namespace ait
