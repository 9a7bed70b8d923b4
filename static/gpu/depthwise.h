// A depthwise convolution of a channels-last image: one thread for each chunk of a pixel's channels.
#pragma once

#include "gpu/pointwise.h"
#include "kernels/patches.h"

namespace ait {

template <class Op>
__global__ __launch_bounds__(kPointwiseThreads) void depthwise_kernel(const Op op) {
  using index = typename Op::index;
  constexpr int kWidth = Op::kWidth, kChunks = Op::kChannels / kWidth;
  let_next_kernel_start();
  const index position = index(blockIdx.x) * kPointwiseThreads + threadIdx.x;
  const index row = index_div<index>(position, kChunks), chunk = position - row * kChunks;
  wait_for_earlier_kernels();
  if (row >= op.rows()) return;
  typename Op::Packs in;
  op.load(0, row, chunk, in);
  const Place<index> corner = op.corner(row);
  float sums[kWidth] = {};
#pragma unroll(Op::kTaps <= 9 ? 9 : 7)
  for (int number = 0; number < Op::kTaps; ++number) {
    const Place<index> tap = op.tap(number);
    Pack<typename Op::A, kWidth> x = {};
    Pack<typename Op::B, kWidth> weights;
    if (is_inside(corner, tap)) x.load(op.a(0) + (corner.offset + tap.offset + chunk * kWidth));
    weights.load(op.b(0) + (index(number) * Op::kChannels + chunk * kWidth));
#pragma unroll
    for (int lane = 0; lane < kWidth; ++lane) sums[lane] += widen(x[lane]) * widen(weights[lane]);
  }
  op.finish(0, row, chunk, in, sums, nullptr);
}

template <class Op>
int depthwise(const Context& context, const Op& op) {
  const int64_t chunks = int64_t(op.rows()) * (Op::kChannels / Op::kWidth);
  return launch(context, {ceil_div(chunks, kPointwiseThreads), kPointwiseThreads}, depthwise_kernel<Op>, op);
}

}  // namespace ait
