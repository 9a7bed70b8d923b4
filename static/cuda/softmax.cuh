// A warp's part of attention, apart from the products: the bias, the running softmax and the results of 16 queries.
//
// A thread's element i of a warp's matrix is in its line i / 2 % 2, and in column i / 4 * 8 + lane % 4 * 2 + i % 2.
#pragma once

#include "cuda/instructions.cuh"
#include "gpu/tiles.h"
#include "kernels/activations.h"

namespace ait {

template <class Op, int kColumns>
class RunningSoftmax {
  using index = typename Op::index;
  // With no bias, scores are scaled only on their way into the exponential. Adding -0 to them then takes no instruction.
  static constexpr float kToExponent = 1.44269504f * (Op::kIsPlain ? Op::kScale : 1.f);

 public:
  float sums[kColumns / 2];
  const bool has_rows;

  AIT_INLINE RunningSoftmax(const Op& op, index batch, index first_row)
      : has_rows(first_row < op.rows()), op_(op), batch_(batch), row_(first_row + threadIdx.x % 32 / 4) {
    set_to_zero(sums);
  }

  // It may read what earlier kernels wrote.
  AIT_INLINE void find_horizon() {
    if constexpr (Op::kHasHorizon) horizon_ = index_min(op_.horizon(batch_, query_of(0)), op_.horizon(batch_, query_of(1)));
  }

  // Returns whether this thread sees any of the block's keys.
  template <bool kMayOverhang, int kCount>
  AIT_INLINE bool read_bias(index key, float (&bias)[kCount]) const {
    if constexpr (Op::kHasHorizon) {
      if (key + 2 * kCount <= horizon_)
        return fill(key, bias, [&](index row, index column) { return op_.bias_within_horizon(batch_, row, column); });
    }
    return fill(key, bias, [&](index row, index column) {
      const float value = Op::kIsPlain ? -0.f : op_.bias(batch_, row, kMayOverhang ? index_min<index>(column, op_.keys() - 1) : column);
      return kMayOverhang && column >= op_.keys() ? -AIT_INFINITY : value;
    });
  }

  // Turns a block's products into weights, and shrinks what earlier blocks gave to match.
  template <int kCount>
  AIT_INLINE void weigh(float (&scores)[kCount], const float (&bias)[kCount]) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) scores[i] = Op::kIsPlain ? scores[i] + bias[i] : scores[i] * Op::kScale + bias[i];
#pragma unroll
    for (int line = 0; line < 2; ++line) {
      float top = peaks_[line];
#pragma unroll
      for (int i = 2 * line; i < kCount; i += 4) top = fmaxf(top, fmaxf(scores[i], scores[i + 1]));
      top = fmaxf(top, shuffle_xor(top, 1)), top = fmaxf(top, shuffle_xor(top, 2));
      const float shift = top == -AIT_INFINITY ? 0.f : top, shrink = power_of_two((peaks_[line] - shift) * kToExponent);
      peaks_[line] = top;
      totals_[line] *= shrink;
      // The shift joins the multiplication, where its rounding is far below that of the weights.
      float offset = -shift * kToExponent;
      if (sizeof(typename Op::Value) == 4 || !(fabsf(offset) < 256.f)) {
#pragma unroll
        for (int i = 2 * line; i < kCount; i += 4) scores[i] -= shift, scores[i + 1] -= shift;
        offset = 0.f;
      }
#pragma unroll
      for (int i = 2 * line; i < kCount; i += 4) {
        scores[i] = power_of_two(scores[i] * kToExponent + offset), scores[i + 1] = power_of_two(scores[i + 1] * kToExponent + offset);
        totals_[line] += scores[i] + scores[i + 1];
      }
#pragma unroll
      for (int i = 2 * line; i < (Op::kValueHead + 7) / 8 * 4; i += 4) sums[i] *= shrink, sums[i + 1] *= shrink;
    }
  }

  // The weights of 16 keys, as the A of a product.
  static AIT_INLINE void narrow(const float* weights, uint32_t (&a)[4]) {
#pragma unroll
    for (int i = 0; i < 4; ++i) a[i] = narrow_pair(typename Op::Value(), weights[2 * i], weights[2 * i + 1]);
  }

  AIT_INLINE void finish() const {
#pragma unroll
    for (int line = 0; line < 2; ++line) {
      const float total = across_lanes<0b11>(Sum(), totals_[line]), factor = total == 0.f ? 0.f : 1.f / total;
#pragma unroll
      for (int first = 0; first < Op::kValueHead; first += 32) {
        const index column = first + threadIdx.x % 4 * 8;
        Run<Op, 8> run;
        run.load(op_, batch_, row_ + line * 8, column);
        float results[8];
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          const int place = first / 2 + i / 2 * 4 + line * 2 + i % 2;
          results[i] = place < kColumns / 2 ? sums[place] * factor : 0.f;
        }
        trade_chunks<2, 1>(results);  // so that each lane has 8 neighbouring columns to store at once
        run.finish(op_, batch_, row_ + line * 8, column, results);
      }
    }
  }

 private:
  AIT_INLINE index query_of(int line) const { return index_min<index>(row_ + line * 8, op_.rows() - 1); }

  template <int kCount, class Bias>
  AIT_INLINE bool fill(index key, float (&bias)[kCount], const Bias& bias_at) const {
    bool is_visible = false;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      bias[i] = bias_at(query_of(i / 2 % 2), key + i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2);
      is_visible |= bias[i] != -AIT_INFINITY;
    }
    return is_visible && has_rows;
  }

  const Op& op_;
  const index batch_, row_;
  index horizon_ = 0;  // the nearer of this thread's two
  float peaks_[2] = {-AIT_INFINITY, -AIT_INFINITY};
  float totals_[2] = {};  // of this thread's columns
};

}  // namespace ait
