// Draws a token from one row of logits. aitbuild/ir/sampling.py says what that means.
//
// It needs no sort. The token with the greatest noisy score is drawn, and is kept if few enough tokens lie above it.
// Otherwise it is outside top_k or top_p, with all below it, and the next draw is among those above.
#pragma once

#include "kernels/math.h"

namespace ait {

// The first column with the greatest value. A NaN is never that.
struct Best {
  float value;
  int32_t column;
};

// How many tokens lie above a logit, and the sum of their probabilities before normalising.
struct Tally {
  float count, mass;
};

AIT_INLINE uint32_t mixed_bits(uint32_t bits) {
  bits = (bits ^ bits >> 16) * 0x85EBCA6Bu;
  bits = (bits ^ bits >> 13) * 0xC2B2AE35u;
  return bits ^ bits >> 16;
}

AIT_INLINE float gumbel_noise(uint64_t key, uint32_t column) {
  const uint32_t bits = mixed_bits(mixed_bits(column + uint32_t(key)) ^ uint32_t(key >> 32));
  return -log(-log((float(int32_t(bits >> 9)) + 0.5f) * 0x1p-23f));
}

constexpr float kRangeOfNoise = 20.f;  // it lies between -2.9 and 16.7
constexpr float kNegligible = 40.f;    // in nats below the peak

// A Team's `best` and `tally` reduce a function of the column, and all its threads get the same result. They may leave out
// the columns whose logits do not matter, which are the lowest. `peak` finds the greatest logit, and is told how many
// can be drawn. `below_first` then gives a value in a range that has at least so many logits above it, or minus infinity.
template <class Op, class Team>
class Sampler {
  using index = typename Op::index;

 public:
  AIT_INLINE Sampler(const Op& op, index row) : op_(op), row_(row), team_(op, row) {}

  AIT_INLINE int32_t draw() {
    const float temperature = op_.temperature(row_), top_k = op_.top_k(row_), top_p = op_.top_p(row_);
    const float most = top_k >= 1.f && temperature > 0.f ? floor(top_k) : AIT_INFINITY;
    const Best top = team_.peak(most);
    if (!(temperature > 0.f) || !(abs(top.value) < AIT_INFINITY)) return top.column;
    peak_ = top.value, scale_ = minimum(1.f / temperature, 1e30f);
    const bool has_nucleus = top_p > 0.f && top_p < 1.f;
    const uint64_t key = op_.key(row_);
    const float negligible = peak_ - kNegligible / scale_, outside = team_.below_first(most, negligible, peak_);
    lowest_ = maximum(negligible, outside);
    for (float excluded = outside;;) {
      const auto may_win = [&](float logit) { return (logit > excluded) & ((logit - peak_) * scale_ > -kRangeOfNoise); };
      const int32_t drawn = team_.best(may_win, [&](index column) {
        const float logit = op_.logit(row_, column), score = (logit - peak_) * scale_ + gumbel_noise(key, column);
        return logit > excluded ? score : -AIT_INFINITY;
      }).column;
      excluded = op_.logit(row_, drawn);
      if (excluded == peak_ || (most == AIT_INFINITY && !has_nucleus)) return drawn;
      const Tally ahead = above(excluded);
      if (ahead.count < most && (!has_nucleus || first_tokens_outweigh(most, ahead.mass / top_p))) return drawn;
    }
  }

 private:
  AIT_INLINE Tally above(float threshold) const {
    return team_.tally([&](float logit) { return logit > threshold; }, [&](index column) {
      const float logit = op_.logit(row_, column), mass = exp(maximum((logit - peak_) * scale_, -80.f));
      return Tally{logit > threshold ? 1.f : 0.f, logit > threshold ? mass : 0.f};
    });
  }

  // Whether the `count` likeliest tokens have more than that mass. It bisects for the last of them until that is clear.
  AIT_INLINE bool first_tokens_outweigh(float count, float mass) const {
    float low = lowest_, high = peak_;
    for (Tally outer = above(low); outer.mass > mass;) {
      const float middle = low + (high - low) / 2;
      if (outer.count <= count || !(low < middle && middle < high)) return true;
      const Tally inner = above(middle);
      if (inner.count >= count) low = middle, outer = inner;
      else if (inner.mass > mass) return true;
      else high = middle;
    }
    return false;
  }

  const Op& op_;
  const index row_;
  Team team_;
  float peak_ = 0.f, scale_ = 1.f;
  float lowest_ = 0.f;  // no token at or below it adds to the mass of the first top_k
};

}  // namespace ait
