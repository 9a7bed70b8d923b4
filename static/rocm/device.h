// ROCm's side of gpu/device.h.
#pragma once

namespace ait {

constexpr int kWave = AIT_WAVE;

template <int kLanes = kWave, class T>
AIT_INLINE T shuffle_xor(T value, int distance) { return T(__shfl_xor(+value, distance)); }

template <class T>
AIT_INLINE T shuffle(T value, int lane) { return T(__shfl(+value, lane)); }

// Kernels of one stream never overlap.
AIT_INLINE void wait_for_earlier_kernels() {}
AIT_INLINE void let_next_kernel_start() {}
AIT_INLINE void prefetch_line(const void*) {}
AIT_INLINE void prefetch_near(const void*) {}

template <class... Parameters, class... Arguments>
int launch(const Context& context, const Grid& grid, void (*kernel)(Parameters...), const Arguments&... arguments) {
  if (grid.blocks == 0) return hipSuccess;
  if (grid.blocks * grid.threads > UINT32_MAX) return hipErrorInvalidConfiguration;  // HIP counts threads, not blocks
  (void)hipGetLastError();  // from HIP 7 on, an earlier error of the caller's would stay
  hipLaunchKernelGGL(kernel, dim3(grid.blocks), dim3(grid.threads), grid.shared_bytes, context.stream, arguments...);
  return hipGetLastError();
}

}  // namespace ait
