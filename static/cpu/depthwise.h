// A depthwise convolution of a channels-last image. A strip of neighbouring pixels is summed in registers at once.
//
// Each line of the window meets one run of the image, whose every pixel is loaded once. A table says where those lie, and
// points to zeros outside the image, so the edges take no other path. The taps are added in one order everywhere.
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

  AIT_INLINE void compute(int64_t row, int64_t end) {
    for (int count; row < end; row += count) {
      count = index_min<int64_t>(kPixels, end - row);
      if constexpr (kSlides) count = index_min<int64_t>(count, op_.line() - row % op_.line());
      if (count == kPixels) find_runs(row, kPixels);
      else find_runs(row, count);
      for (int first = 0; first < Op::kChannels; first += kBlock) finish_block(row, count, first);
    }
  }

 private:
  // A window that is dilated, or too wide for the registers, counts as lines of one tap.
  static constexpr bool kSlides = Op::kLineTaps > 1;
  static constexpr int kPixels = kSlides ? 7 : Op::kTaps <= 1024 ? 3 : 1, kVectors = kSlides ? 1 : 4;
  static constexpr int kLines = Op::kTaps / Op::kLineTaps, kRun = (kPixels - 1) * Op::kStride + Op::kLineTaps;
  static constexpr int kBlock = 128, kAtOnce = kVectors * kVectorLanes;  // of the channels
  static constexpr int kInSteps = Op::kChannels / kAtOnce * kAtOnce, kInVectors = Op::kChannels / kVectorLanes * kVectorLanes;

  AIT_INLINE void find_runs(int64_t row, int count) {
    static const float zeros[Op::kChannels] = {};
    Place<int64_t> corners[kPixels];
    for (int pixel = 0; pixel < count; ++pixel) corners[pixel] = op_.corner(row + pixel);
    for (int line = 0; line < kLines; ++line) {
#pragma GCC unroll 32
      for (int i = 0; i < kRun; ++i) {
        const int pixel = index_min(i / Op::kStride, count - 1), number = i - pixel * Op::kStride;
        const Place<int64_t>&corner = corners[pixel], &tap = taps_[line * Op::kLineTaps + index_min(number, Op::kLineTaps - 1)];
        runs_[line][i] = is_inside(corner, tap) ? op_.a(0) + (corner.offset + tap.offset) : zeros;
      }
    }
  }

  AIT_INLINE void finish_block(int64_t row, int count, int first) const {
    alignas(64) float results[kPixels * kBlock];
    const int end = index_min(first + kBlock, Op::kChannels);
    for (int channel = first; channel < index_min(end, kInSteps); channel += kAtOnce) sum<Vector, kVectors>(channel, results + (channel - first));
    if (end == Op::kChannels) {
      if constexpr (kInSteps < kInVectors) sum<Vector, (kInVectors - kInSteps) / kVectorLanes>(kInSteps, results + (kInSteps - first));
      for (int channel = kInVectors; channel < end; ++channel) sum<float, 1>(channel, results + (channel - first));
    }
    for (int pixel = 0; pixel < count; ++pixel) finish_pixel(row + pixel, first, end, results + pixel * kBlock);
  }

  // Each line of the image is reduced to one piece, from its first pixel to its last.
  AIT_INLINE void finish_pixel(int64_t row, int first, int end, const float* results) const {
    alignas(64) float reduced[Op::kPartials ? Op::kPartials * kMostColumns : 1];
    op_.finish(0, row, first, end, results, reduced);
    op_.for_each_partial([&](int number, auto kind, bool, float* pieces) AIT_LAMBDA {
      float* __restrict piece = pieces + (row / op_.line() * Op::kChannels + first);
      const float* values = reduced + number * kMostColumns;
      if (row % op_.line() == 0) {
        for (int i = 0; i < end - first; ++i) piece[i] = values[i];
      } else {
#pragma omp simd
        for (int i = 0; i < end - first; ++i) piece[i] = kind.combine(piece[i], values[i]);
      }
    });
  }

  template <class T>
  AIT_INLINE static T at(const float* place) {
    if constexpr (sizeof(T) == sizeof(float)) return *place;
    else return vector_at(place);
  }

  template <class T, int kParts>
  AIT_INLINE void sum(int channel, float* results) const {
    T sums[kParts][kPixels] = {};
#pragma GCC unroll 1
    for (int line = 0; line < kLines; ++line) {
#pragma GCC unroll 4
      for (int part = 0; part < kParts; ++part) add_line(sums[part], line, channel + part * kVectorLanes);
    }
#pragma GCC unroll 32
    for (int n = 0; n < kParts * kPixels; ++n) {
      float* const place = results + n % kPixels * kBlock + n / kPixels * kVectorLanes;
      if constexpr (sizeof(T) == sizeof(float)) *place = sums[n / kPixels][n % kPixels];
      else put(place, sums[n / kPixels][n % kPixels]);
    }
  }

  template <class T>
  AIT_INLINE void add_line(T (&sums)[kPixels], int line, int64_t channel) const {
    T weights[Op::kLineTaps];
#pragma GCC unroll 8
    for (int tap = 0; tap < Op::kLineTaps; ++tap) weights[tap] = at<T>(op_.b(0) + (int64_t(line * Op::kLineTaps + tap) * Op::kChannels + channel));
#pragma GCC unroll 64
    for (int i = 0; i < kRun; ++i) {
      const T x = at<T>(runs_[line][i] + channel);
#pragma GCC unroll 8
      for (int pixel = 0; pixel < kPixels; ++pixel) {
        if (const int tap = i - pixel * Op::kStride; tap >= 0 && tap < Op::kLineTaps) sums[pixel] = multiply_add(x, weights[tap], sums[pixel]);
      }
    }
  }

  const Op op_;
  Place<int64_t> taps_[Op::kTaps];
  const float* runs_[kLines][kRun];
};

template <class Op>
int depthwise(const Context& context, const Op& shared) {
  for_row_ranges(context, shared, [](const Op& op, int64_t first, int64_t end) {
    const int64_t unit = Op::kPartials ? index_max<int64_t>(op.line(), 1) : 1;  // a piece has one writer
    Depthwise<Op>(op).compute(first / unit * unit, end / unit * unit);
  });
  return 0;
}

}  // namespace ait
