// A depthwise convolution of a channels-last image: for each pixel, blocks of channels summed in registers.
#pragma once

#include "cpu/loop.h"
#include "kernels/patches.h"

namespace ait {

template <int kCount, class Op>
AIT_INLINE void sum_channels(const Op& op, const Place<int64_t>* taps, const Place<int64_t>& corner, int64_t first,
                             float* result) {
  float sums[kCount] = {};
  for (int tap = 0; tap < Op::kTaps; ++tap) {
    if (!is_inside(corner, taps[tap])) continue;
    const float* x = op.a(0) + (corner.offset + taps[tap].offset + first);
    const float* weights = op.b(0) + tap * int64_t(Op::kChannels) + first;
#pragma GCC unroll 64
    for (int i = 0; i < kCount; ++i) sums[i] += x[i] * weights[i];
  }
  for (int i = 0; i < kCount; ++i) result[i] = sums[i];
}

template <class Op>
int depthwise(const Context& context, const Op& shared) {
  constexpr int kBlock = 64, kRest = Op::kChannels % kBlock;
  for_row_ranges(context, shared, [](const Op& op, int64_t first, int64_t end) {
    Place<int64_t> taps[Op::kTaps];
    for (int tap = 0; tap < Op::kTaps; ++tap) taps[tap] = op.tap(tap);
    for (int64_t row = first; row < end; ++row) {
      const Place<int64_t> corner = op.corner(row);
      float sums[kBlock];
      for (int64_t column = 0; column < Op::kChannels; column += kBlock) {
        if (column + kBlock <= Op::kChannels) sum_channels<kBlock>(op, taps, corner, column, sums);
        else if constexpr (kRest > 0) sum_channels<kRest>(op, taps, corner, column, sums);
        op.finish(0, row, column, index_min<int64_t>(column + kBlock, Op::kChannels), sums, nullptr);
      }
    }
  });
  return 0;
}

}  // namespace ait
