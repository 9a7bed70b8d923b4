// Floats on tensor cores, which read only the 11 leading bits of each: the format TF32.
//
// For float32's accuracy each operand is split into a high and a low part, and a product takes three instructions.
// The two with a low part are corrections, and are summed apart. Tensor cores truncate as they add, so the products of
// the high parts leave them after every 32 of the depth, and the ordinary cores add those sums up.
#pragma once

#include "cuda/mma.cuh"

namespace ait {

// Adds half of TF32's last place on average, and truncates. It keeps infinities and NaNs, and makes none.
AIT_INLINE uint32_t to_tf32(uint32_t x) { return bit_cast<uint32_t>(multiply_toward_zero(bit_cast<float>(x), 1.000339f)) & ~0x1FFFu; }

struct FloatParts {
  uint32_t high[4], low[4];

  FloatParts() = default;

  AIT_INLINE explicit FloatParts(const uint32_t (&floats)[4]) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      high[i] = to_tf32(floats[i]);
      low[i] = bit_cast<uint32_t>(bit_cast<float>(floats[i]) - bit_cast<float>(high[i]));
    }
  }
};

// An infinite operand makes the correction NaN. The high parts alone then give the infinity or the NaN that float32 would.
AIT_INLINE float corrected(float sum, float correction) { return fabsf(correction) < AIT_INFINITY ? sum + correction : sum; }

// 16 by 16 sums over a depth of 8.
template <bool kSplitsFloats>
AIT_INLINE void mma_of_floats(float* sums, float* corrections, const uint32_t (&a)[4], const uint32_t (&b)[4]) {
  const FloatParts left(a), right(b);
  if constexpr (kSplitsFloats) mma_pair<float>(corrections, left.low, right.high);
  mma_pair<float>(sums, left.high, right.high);
  if constexpr (kSplitsFloats) mma_pair<float>(corrections, left.high, right.low);
}

}  // namespace ait
