// Included before a generated kernel, it lets the host's compiler take that source unchanged.
#pragma once

#include <math.h>
#include <string.h>

#include "gpu/runtime.h"
#include "lanes.h"

#undef __host__
#undef __device__
#undef __global__
#undef __shared__
#undef __forceinline__
#undef __launch_bounds__
#undef __align__
#define __host__
#define __device__
#define __global__ static  // AddressSanitizer guards the shared memory of no function that is a weak symbol
#define __shared__ static  // blocks run one after another
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

#define threadIdx emulator::thread
#define blockIdx emulator::block
#define __syncthreads emulator::barrier

static const emulator::Position& gridDim = emulator::grid_size;  // not a macro, since a launch has a member of that name

inline int __syncthreads_count(bool holds) {
  static int count = 0;  // a block's threads take turns
  __syncthreads();
  count += holds;
  __syncthreads();
  const int result = count;
  __syncthreads();
  count = 0;
  return result;
}

inline float rsqrtf(float x) { return 1.f / sqrtf(x); }
inline double rsqrt(double x) { return 1. / sqrt(x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t(a) * b >> 32; }

namespace emulator {

template <class T>
T shuffle(T value, int lane) {
  uint64_t bits = 0;
  memcpy(&bits, &value, sizeof value);
  bits = exchange(bits, lane);
  memcpy(&value, &bits, sizeof value);
  return value;
}

template <class... Arguments>
int launch(void* stream, dim3 blocks, dim3 threads, size_t shared, void (*kernel)(Arguments...), const Arguments&... arguments) {
  const auto call = [=] { kernel(arguments...); };
  Body* body = [](const void* copy) { (*static_cast<decltype(&call)>(copy))(); };
  return launch(stream, {blocks.x, threads.x, shared}, body, &call, sizeof call);
}

}  // namespace emulator

#ifdef __HIP_PLATFORM_AMD__

#define __HIP__ 1
#define __any emulator::any
#define __shfl emulator::shuffle
#define __shfl_xor(value, mask) emulator::shuffle(value, threadIdx.x % AIT_WAVE ^ (mask))
#define hipLaunchKernelGGL(kernel, blocks, threads, shared, stream, ...) \
  emulator::launch(stream, blocks, threads, shared, kernel, __VA_ARGS__)

namespace emulator {

inline float widen(float value) { return value; }

// gfx90a's matrix cores take a subnormal half for zero.
inline float flushed(float value, [[maybe_unused]] float least_normal) {
#ifdef __gfx90a__
  if (fabsf(value) < least_normal) return value * 0.f;
#endif
  return value;
}

inline float widen(_Float16 value) { return flushed(value, 0x1p-14f); }
inline float widen(short bfloat16) { return flushed(__builtin_bit_cast(float, uint32_t(bfloat16) << 16), 0x1p-126f); }

template <class T, int kDepth, class Operand, class Sums>
Sums multiply(Operand first, Operand second, Sums sums, int, int, int) {
  static_assert(sizeof(Operand) == kDepth * sizeof(T));
  T stored[2][kDepth];
  float a[kDepth], b[kDepth];
  memcpy(stored[0], &first, sizeof first), memcpy(stored[1], &second, sizeof second);
  for (int i = 0; i < kDepth; ++i) a[i] = widen(stored[0][i]), b[i] = widen(stored[1][i]);
  mfma(a, b, kDepth, reinterpret_cast<float*>(&sums));
  return sums;
}

}  // namespace emulator

#define __builtin_amdgcn_mfma_f32_16x16x4f32 emulator::multiply<float, 1>
#define __builtin_amdgcn_mfma_f32_16x16x16f16 emulator::multiply<_Float16, 4>
#define __builtin_amdgcn_mfma_f32_16x16x8bf16 emulator::multiply<short, 2>
#ifndef __gfx908__
#define __builtin_amdgcn_mfma_f32_16x16x16bf16_1k emulator::multiply<short, 4>
#endif

#else

#define __CUDACC__ 1
#define __shfl_sync(lanes, value, lane) emulator::shuffle(value, lane)
#define __shfl_xor_sync(lanes, value, mask) emulator::shuffle(value, threadIdx.x % AIT_WAVE ^ (mask))
#define __any_sync(lanes, predicate) emulator::any(predicate)
#define cudaFuncSetAttribute(kernel, attribute, bytes) ((bytes) > AIT_SHARED_BYTES ? cudaErrorInvalidValue : cudaSuccess)
#define cudaLaunchKernelEx(config, kernel, ...) \
  emulator::launch((config)->stream, (config)->gridDim, (config)->blockDim, (config)->dynamicSmemBytes, kernel, __VA_ARGS__)

#endif
