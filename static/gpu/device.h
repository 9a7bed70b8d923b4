// What the kernels that CUDA and ROCm share need from either: the wave's width, shuffles, and `launch`.
#pragma once

#include "gpu/runtime.h"
#include "kernels/indices.h"
#include "kernels/math.h"

namespace ait {

struct Grid {
  int64_t blocks;
  int threads;
  int shared_bytes = 0;
  int cluster = 1;
  int most_shared_bytes = 0;  // of any launch of the kernel, if they differ
  bool overlaps_its_like = false;  // whether it is one of a chain of short kernels that start while the last still runs
};

}  // namespace ait

#ifdef __HIP_PLATFORM_AMD__
#include "rocm/device.h"
#else
#include "cuda/device.cuh"
#endif
