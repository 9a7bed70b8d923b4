// Non-maximum suppression in one block, whose threads share the later boxes of each one that is kept.
#pragma once

#include "gpu/device.h"
#include "kernels/boxes.h"

namespace ait {

constexpr int kSuppressThreads = 512;

template <class Op, class index = typename Op::index>
__global__ __launch_bounds__(kSuppressThreads) void suppress_kernel(const Op op) {
  let_next_kernel_start();
  wait_for_earlier_kernels();
  const index count = op.count();
  const auto threshold = op.threshold();
  bool* const is_kept = op.is_kept();
  for (index i = threadIdx.x; i < op.columns(); i += kSuppressThreads) is_kept[i] = i < count;
  __syncthreads();
  for (index first = 0; first < count; ++first) {
    if (!is_kept[first]) continue;  // only earlier boxes write this flag, so all threads agree
    const auto box = box_at(op, first);
    for (index i = first + 1 + threadIdx.x; i < count; i += kSuppressThreads) {
      if (is_kept[i] && box.suppresses(box_at(op, i), threshold)) is_kept[i] = false;
    }
    __syncthreads();
  }
}

template <class Op>
int suppress(const Context& context, const Op& op) {
  return launch(context, {1, kSuppressThreads}, suppress_kernel<Op>, op);
}

}  // namespace ait
