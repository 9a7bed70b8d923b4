// A depthwise convolution whose epilogue reduces each line of the image, as for the mean of squeeze-and-excitation.
// A block has one line, for some of the channels. Its threads' totals meet in shared memory, in a fixed order.
#pragma once

#include "gpu/depthwise.h"

namespace ait {

// Divides `count` into the fewest parts of at most `most`, and gives the size of the largest.
constexpr int even_share(int count, int most) { return (count - 1) / ((count - 1) / most + 1) + 1; }

template <class Op>
struct DepthwiseLine {
  static constexpr int kChunks = Op::kChannels / Op::kWidth;
  // The strips at once. Where a line's length is not known, few channels suggest a long one.
  static constexpr int kStrips = Op::kLine ? even_share((Op::kLine - 1) / Op::kPixels + 1, 16) : kChunks <= 16 ? 16 : kChunks <= 64 ? 4 : 2;
  static constexpr int kOwnChunks = even_share(kChunks, (kStrips > 8 ? 256 : 128) / kStrips), kOwnChannels = kOwnChunks * Op::kWidth;
  static constexpr int kBlocks = (kChunks - 1) / kOwnChunks + 1, kThreads = ((kStrips * kOwnChunks - 1) / kWave + 1) * kWave;
};

template <class Op, class Line = DepthwiseLine<Op>>
__global__ __launch_bounds__(Line::kThreads) void depthwise_by_lines_kernel(const Op op) {
  using index = typename Op::index;
  __shared__ float shares[Op::kWidth][Line::kThreads + 4];  // the extra four put a warp's reads in different banks
  let_next_kernel_start();
  const index line = blockIdx.x / Line::kBlocks;
  const int first_chunk = blockIdx.x % Line::kBlocks * Line::kOwnChunks;
  const int strip = threadIdx.x / Line::kOwnChunks, chunk = first_chunk + threadIdx.x % Line::kOwnChunks;
  float totals[Op::kPartials][Op::kWidth];
  const auto for_each_total = [&](const auto& visit) {
    op.for_each_partial([&](int number, auto kind, bool, float*) {
#pragma unroll
      for (int lane = 0; lane < Op::kWidth; ++lane) visit(kind, totals[number][lane], number * kLongestRun + lane);
    });
  };
  for_each_total([](auto kind, float& total, int) { total = kind.template start<float>(); });
  wait_for_earlier_kernels();
  if (strip < Line::kStrips && chunk < Line::kChunks) {
#pragma unroll 1
    for (index first = strip * Op::kPixels; first < op.line(); first += Line::kStrips * Op::kPixels) {
      DepthwiseStrip<Op>(op, line, first, chunk).run([&](const float* reduced) {
        for_each_total([&](auto kind, float& total, int place) { total = kind.combine(total, reduced[place]); });
      });
      if (Op::kLine && Op::kLine <= Line::kStrips * Op::kPixels) break;  // the compiler then keeps nothing for another step
    }
  }
  op.for_each_partial([&](int number, auto kind, bool, float* pieces) {
    if (number) __syncthreads();
#pragma unroll
    for (int lane = 0; lane < Op::kWidth; ++lane) shares[lane][threadIdx.x] = totals[number][lane];
    __syncthreads();
    for (int own = threadIdx.x; own < Line::kOwnChannels; own += Line::kThreads) {
      const float* share = &shares[own % Op::kWidth][own / Op::kWidth];
      float total = *share;
#pragma unroll
      for (int other = 1; other < Line::kStrips; ++other) total = kind.combine(total, share[other * Line::kOwnChunks]);
      if (const int channel = first_chunk * Op::kWidth + own; channel < Op::kChannels) pieces[line * Op::kChannels + channel] = total;
    }
  });
}

template <class Op>
int depthwise_by_lines(const Context& context, const Op& op) {
  using Line = DepthwiseLine<Op>;
  const int64_t lines = op.rows() ? op.rows() / op.line() : 0;
  return launch(context, {lines * Line::kBlocks, Line::kThreads}, depthwise_by_lines_kernel<Op>, op);
}

}  // namespace ait
