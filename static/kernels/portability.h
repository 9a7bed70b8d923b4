// Lets one header serve the CPU and the GPU.
#pragma once

#include <stdint.h>

#ifdef __HIP__
#include <hip/hip_runtime.h>
#endif

#if defined(__CUDACC__) || defined(__HIP__)
#define AIT_ON_GPU 1
#define AIT_INLINE __device__ __forceinline__
#define AIT_SHARED_INLINE __host__ __device__ __forceinline__
#else
#define AIT_ON_GPU 0
#define AIT_INLINE inline __attribute__((always_inline))
#define AIT_SHARED_INLINE AIT_INLINE
#define AIT_LAMBDA __attribute__((always_inline))
#endif

#ifdef __CUDACC__
#define AIT_COPY_BYTES memcpy
#else  // HIP's own memcpy is a loop that keeps its operands out of registers
#define AIT_COPY_BYTES __builtin_memcpy
#endif

#define AIT_INFINITY __builtin_huge_valf()
#define AIT_NAN __builtin_nanf("")

namespace ait {

template <class To, class From>
AIT_SHARED_INLINE To bit_cast(From value) {
  static_assert(sizeof(To) == sizeof(From));
  To result;
  AIT_COPY_BYTES(&result, &value, sizeof result);
  return result;
}

}  // namespace ait
