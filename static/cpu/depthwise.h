// A depthwise convolution of a channels-last image. A few pixels' blocks of channels are summed in registers at
// once, so that they share each weight.
#pragma once

#include "cpu/loop.h"
#include "cpu/vectors.h"
#include "kernels/patches.h"

namespace ait {

template <class Op>
class Depthwise {
 public:
  explicit Depthwise(const Op& op) : op_(op) {
    for (int tap = 0; tap < Op::kTaps; ++tap) taps_[tap] = op.tap(tap);
  }

  AIT_INLINE void compute(int64_t row, int64_t end) const {
    while (row < end) {
      Place<int64_t> corners[kPixels];
      uint32_t bits = 0;
#pragma GCC unroll 4
      for (int i = 0; i < kPixels; ++i) bits |= (corners[i] = op_.corner(index_min(row + i, end - 1))).bits;
      if (bits || row + kPixels > end) all_channels<1, true>(row, corners), ++row;
      else all_channels<kPixels, false>(row, corners), row += kPixels;
    }
  }

 private:
  static constexpr int kPixels = 3, kVectors = 4, kBlock = kVectors * kVectorLanes;
  static constexpr int kInBlocks = Op::kChannels / kBlock * kBlock, kInVectors = Op::kChannels / kVectorLanes * kVectorLanes;

  template <class T>
  AIT_INLINE static T part_of(const float* run, int part) {
    if constexpr (sizeof(T) == sizeof(float)) return run[part];
    else return vector_at(run + part * kVectorLanes);
  }

  template <int kCount, bool kChecks>
  AIT_INLINE void all_channels(int64_t row, const Place<int64_t>* corners) const {
    for (int first = 0; first < kInBlocks; first += kBlock) sum<Vector, kVectors, kCount, kChecks>(row, corners, first);
    if constexpr (kInBlocks < kInVectors) sum<Vector, (kInVectors - kInBlocks) / kVectorLanes, kCount, kChecks>(row, corners, kInBlocks);
    if constexpr (kInVectors < Op::kChannels) sum<float, Op::kChannels - kInVectors, kCount, kChecks>(row, corners, kInVectors);
  }

  template <class T, int kParts, int kCount, bool kChecks>
  AIT_INLINE void sum(int64_t row, const Place<int64_t>* corners, int first) const {
    T sums[kCount][kParts] = {};
    const float* weights = op_.b(0) + first;
#pragma GCC unroll 1
    for (int tap = 0; tap < Op::kTaps; ++tap, weights += Op::kChannels) {
      if (kChecks && !is_inside(*corners, taps_[tap])) continue;
#pragma GCC unroll 16
      for (int part = 0; part < kParts; ++part) {
        const T weight = part_of<T>(weights, part);
#pragma GCC unroll 4
        for (int i = 0; i < kCount; ++i) {
          const T pixel = part_of<T>(op_.a(0) + (corners[i].offset + taps_[tap].offset + first), part);
          sums[i][part] = multiply_add(pixel, weight, sums[i][part]);
        }
      }
    }
    constexpr int kColumns = sizeof sums[0] / sizeof(float);
    alignas(64) float results[kCount * kColumns];
#pragma GCC unroll 64
    for (int n = 0; n < kCount * kParts; ++n) {
      if constexpr (sizeof(T) == sizeof(float)) results[n] = sums[n / kParts][n % kParts];
      else put(results + n * kVectorLanes, sums[n / kParts][n % kParts]);
    }
    for (int i = 0; i < kCount; ++i) op_.finish(0, row + i, first, first + kColumns, results + i * kColumns, nullptr);
  }

  const Op op_;
  Place<int64_t> taps_[Op::kTaps];
};

template <class Op>
int depthwise(const Context& context, const Op& shared) {
  for_row_ranges(context, shared, [](const Op& op, int64_t first, int64_t end) { Depthwise<Op>(op).compute(first, end); });
  return 0;
}

}  // namespace ait
