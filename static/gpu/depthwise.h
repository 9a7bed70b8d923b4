// A depthwise convolution of a channels-last image. A thread has one chunk of the channels, for a strip of neighbouring
// pixels that share their loads. The taps are added in one order, whatever the strip's length.
#pragma once

#include "gpu/tiles.h"

namespace ait {

template <class Op>
class DepthwiseStrip {
  using index = typename Op::index;
  static constexpr int kWidth = Op::kWidth, kChunks = Op::kChannels / kWidth, kPixels = Op::kPixels;
  using Input = Pack<typename Op::A, kWidth>;
  using Weights = Pack<typename Op::B, kWidth>;

 public:
  static constexpr int kThreads = kPixels > 1 ? 128 : 256;

  static int64_t count(const Op& op) {
    return op.rows() ? int64_t(op.rows() / op.line()) * ceil_div(op.line(), kPixels) * kChunks : 0;
  }

  AIT_INLINE DepthwiseStrip(const Op& op, index number) : op_(op), chunk_(index_mod<index>(number, kChunks)) {
    const index strip = index_div<index>(number, kChunks), strips = ceil_div(op.line(), kPixels);
    first_ = index_mod(strip, strips) * kPixels;
    row_ = kPixels > 1 ? index_div(strip, strips) * op.line() + first_ : strip;
  }

  AIT_INLINE DepthwiseStrip(const Op& op, index line, index first, index chunk)
      : op_(op), chunk_(chunk), first_(first), row_(line * op.line() + first) {}

  // `take` gets each pixel's values that the epilogue reduces.
  template <class Take>
  AIT_INLINE void run(const Take& take) {
    if (row_ >= op_.rows()) return;
    const index last = kPixels > 1 ? op_.line() - 1 - first_ : 0;
    typename Op::Packs in[kPixels];
    if constexpr (kPixels > 1) add_lines();
#pragma unroll
    for (int pixel = 0; pixel < kPixels; ++pixel) op_.load(0, row_ + index_min<index>(pixel, last), chunk_, in[pixel]);
    if constexpr (kPixels == 1) add_taps();
#pragma unroll
    for (int pixel = 0; pixel < kPixels; ++pixel) {
      float reduced[(Op::kPartials ? Op::kPartials : 1) * kLongestRun];
      if (pixel <= last) op_.finish(0, row_ + pixel, chunk_, in[pixel], sums_[pixel], reduced), take(reduced);
    }
  }

 private:
  AIT_INLINE Input input_at(index offset, bool exists) const {
    Input x = {};
    if (exists) x.load(op_.a(0) + (offset + chunk_ * kWidth));
    return x;
  }

  AIT_INLINE Weights weights_of(int tap) const {
    Weights weights;
    weights.load(op_.b(0) + (index(tap) * Op::kChannels + chunk_ * kWidth));
    return weights;
  }

  AIT_INLINE void add(int pixel, const Input& x, const Weights& weights) {
#pragma unroll
    for (int lane = 0; lane < kWidth; ++lane) sums_[pixel][lane] += widen(x[lane]) * widen(weights[lane]);
  }

  AIT_INLINE void add_taps() {
    const Place<index> corner = op_.corner(row_);
#pragma unroll(Op::kTaps <= 9 ? 9 : 7)
    for (int number = 0; number < Op::kTaps; ++number) {
      const Place<index> tap = op_.tap(number);
      add(0, input_at(corner.offset + tap.offset, is_inside(corner, tap)), weights_of(number));
    }
  }

  // Each line of the window meets one run of the image, which is loaded once.
  AIT_INLINE void add_lines() {
    constexpr int kRun = (kPixels - 1) * Op::kStride + Op::kLineTaps;
    Place<index> corner = op_.corner(row_);
    corner.bits &= Op::kOuterBits;
    const index start = first_ * Op::kStride - Op::kPadding;
#pragma unroll(Op::kTaps <= 9 ? 9 : 1)
    for (int number = 0; number < Op::kTaps; number += Op::kLineTaps) {
      const Place<index> tap = op_.tap(number);
      Input run[kRun];
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        const bool is_in_line = start + i >= 0 && start + i < op_.image_line();
        run[i] = input_at(corner.offset + tap.offset + index(i) * Op::kChannels, is_in_line && is_inside(corner, tap));
      }
#pragma unroll
      for (int i = 0; i < Op::kLineTaps; ++i) {
        const Weights weights = weights_of(number + i);
#pragma unroll
        for (int pixel = 0; pixel < kPixels; ++pixel) add(pixel, run[pixel * Op::kStride + i], weights);
      }
    }
  }

  const Op& op_;
  const index chunk_;
  index first_, row_;  // of the first pixel: its place in its line, and among all pixels
  float sums_[kPixels][kWidth] = {};
};

template <class Op>
__global__ __launch_bounds__(DepthwiseStrip<Op>::kThreads) void depthwise_kernel(const Op op) {
  let_next_kernel_start();
  DepthwiseStrip<Op> strip(op, typename Op::index(blockIdx.x) * DepthwiseStrip<Op>::kThreads + threadIdx.x);
  wait_for_earlier_kernels();
  strip.run([](const float*) {});
}

template <class Op>
int depthwise(const Context& context, const Op& op) {
  using Strip = DepthwiseStrip<Op>;
  return launch(context, {ceil_div(Strip::count(op), Strip::kThreads), Strip::kThreads}, depthwise_kernel<Op>, op);
}

}  // namespace ait
