// int4 codes against few rows, where widening them takes longer than loading them.
//
// A code is masked where it lies in its word, with hardly a shift, and its activation is made smaller to match. It is also
// read as unsigned, which adds 8 to it, so each run's sum is corrected by 8 times the sum of its activations.
#pragma once

#include "cpu/coded_panel.h"
#include "cpu/streaming.h"

namespace ait {

constexpr int64_t kLongestNibbleRun = 128;  // over which the correction costs little accuracy

// Prepares rows in place. `sums` gets those of each run, as [run][kMostStreamedRows].
// It returns false and changes nothing if a row is not finite, or is so large or so small that this would lose bits.
inline bool prepare_for_nibbles(float* a, int64_t rows, int64_t depth, int64_t run_length, float* sums) {
  for (int64_t row = 0; row < rows; ++row) {
    int32_t peak = 0;
#pragma omp simd reduction(max : peak)
    for (int64_t k = 0; k < depth; ++k) peak = index_max(peak, bit_cast<int32_t>(a[row * depth + k]) & INT32_MAX);
    if (peak && !(bit_cast<float>(peak) > 0x1p-60f && bit_cast<float>(peak) < 0x1p100f)) return false;
  }
  typedef float Eight __attribute__((vector_size(32), aligned(4), may_alias));
  constexpr Eight kShrinks = {1.f, 1.f, 0x1p-4f, 0x1p-4f, 0x1p-8f, 0x1p-8f, 0x1p-12f, 0x1p-12f};
  for (int64_t first = 0; first < depth; first += run_length, sums += kMostStreamedRows) {
    for (int64_t row = 0; row < kMostStreamedRows; ++row) {
      Eight sum = {};
      for (int64_t k = first; row < rows && k < index_min(first + run_length, depth); k += 8) {
        Eight& x = *reinterpret_cast<Eight*>(a + row * depth + k);
        sum += x, x *= kShrinks;
      }
      sums[row] = row < rows ? ((sum[0] + sum[4]) + (sum[2] + sum[6])) + ((sum[1] + sum[5]) + (sum[3] + sum[7])) : 0.f;
    }
  }
  return true;
}

template <bool kHasZeros>
class NibblePanel : public CodedPanel<Format::kInt4, kHasZeros> {
 public:
  NibblePanel(const Matmul& matmul, const Panels& panels, int64_t column, const float* sums)
      : CodedPanel<Format::kInt4, kHasZeros>(matmul, panels, column), sums_(sums) {}

  // The word's upper half moves down once, so that four masks serve.
  AIT_INLINE Vector at(int64_t, int64_t k, int step, int column) const {
    const Words offset = this->words(k, column) ^ 0x88888888;
    const Words code = offset >> step % 2 * 16 & 0xF << step / 2 * 4;
    return __builtin_convertvector(Integers(code), Vector);
  }

  AIT_INLINE Vector finished(Vector sum, int64_t run, int row, int column) const {
    const Vector offsets = __builtin_convertvector(this->zeros(run, column) + 8, Vector);
    return this->scaled(sum - offsets * sums_[run * kMostStreamedRows + row], run, column);
  }

 private:
  const float* sums_;
};

}  // namespace ait
