// CUDA's side of gpu/device.h. A kernel's start overlaps the one before it where the target can.
#pragma once

namespace ait {

constexpr int kWave = 32;
constexpr unsigned kWholeWarp = 0xFFFFFFFF;
// The percentage of L1 that is shared memory. Kernels overlap on a multiprocessor only if they agree on it.
constexpr int kCommonCarveout = 75;

// Among aligned groups of kLanes, of which others may have left.
template <int kLanes = kWave, class T>
AIT_INLINE T shuffle_xor(T value, int distance) {
  const unsigned lanes = kWholeWarp >> (kWave - kLanes) << threadIdx.x % kWave / kLanes * kLanes;
  return T(__shfl_xor_sync(lanes, +value, distance));
}

template <class T>
AIT_INLINE T shuffle(T value, int lane) { return T(__shfl_sync(kWholeWarp, +value, lane)); }

// Before this, a kernel may read constants and nothing else, and may not write: the arena is reused.
// Every kernel calls it, which is what orders a kernel after all the earlier ones.
AIT_INLINE void wait_for_earlier_kernels() {
#if AIT_DEPENDENT_LAUNCH
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

AIT_INLINE void let_next_kernel_start() {
#if AIT_DEPENDENT_LAUNCH
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Into L2. Any kernel may do this before it waits.
AIT_INLINE void prefetch_line([[maybe_unused]] const void* address) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}

// A later kernel's weights. The first kThreads threads of every block share them.
template <int kThreads, class Op>
AIT_INLINE void prefetch_weights_ahead(const Op& op) {
  constexpr unsigned kLine = 128;
#pragma unroll 1
  for (unsigned line = blockIdx.x * kThreads + threadIdx.x; line < op.bytes_ahead / kLine; line += gridDim.x * kThreads)
    prefetch_line(op.ahead + line * kLine);
}

// Into L1.
AIT_INLINE void prefetch_near([[maybe_unused]] const void* address) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
#endif
}

// A kernel that starts early finds room on few multiprocessors, and its blocks would all crowd onto those.
// With this grid they ask for so much shared memory that none takes more than its share.
inline Grid spread_out(const Context& context, Grid grid) {
  if (!AIT_DEPENDENT_LAUNCH) return grid;
  const int64_t share = ceil_div<int64_t>(index_max<int64_t>(grid.blocks, 1), context.multiprocessors);
  grid.most_shared_bytes = context.multiprocessor_shared_bytes / 2;
  grid.shared_bytes = index_max<int>(grid.shared_bytes, context.multiprocessor_shared_bytes / (share + 1));
  return grid;
}

template <class... Parameters, class... Arguments>
int launch(const Context& context, const Grid& grid, void (*kernel)(Parameters...), const Arguments&... arguments) {
  if (grid.blocks == 0) return cudaSuccess;
  if (grid.blocks > INT32_MAX) return cudaErrorInvalidConfiguration;
  if (const int most = index_max(grid.shared_bytes, grid.most_shared_bytes); most > 32 * 1024) {
    if (int error = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most)) return error;
  }
  if (AIT_DEPENDENT_LAUNCH && grid.overlaps_its_like) {
    if (int error = cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout, kCommonCarveout)) {
      return error;
    }
  }
  cudaLaunchAttribute attributes[2] = {};
  cudaLaunchConfig_t config{dim3(grid.blocks), dim3(grid.threads), size_t(grid.shared_bytes),
                            context.stream,    attributes,         0};
  if (AIT_DEPENDENT_LAUNCH) {
    attributes[config.numAttrs].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[config.numAttrs++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (grid.cluster > 1) {
    attributes[config.numAttrs].id = cudaLaunchAttributeClusterDimension;
    attributes[config.numAttrs++].val.clusterDim = {unsigned(grid.cluster), 1, 1};
  }
  return cudaLaunchKernelEx(&config, kernel, arguments...);
}

}  // namespace ait
