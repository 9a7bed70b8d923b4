// Turns two neighbouring codes into a pair of halves, exactly, and with no conversion instruction: those are slow.
//
// A small integer that is put into the low bits of a power of two, where the last bit is worth 1, is added to it.
#pragma once

#include "cuda/instructions.cuh"
#include "kernels/coding.h"

namespace ait {

template <class T, class From>
AIT_INLINE uint32_t twice(From value) {
  if constexpr (std::is_same_v<T, From>) return uint32_t(value) * 0x10001;
  else return narrow_pair(T(), widen(value), widen(value));
}

// Codes k and k + 1 of a word, less their zero.
template <class T, Format kFormat, bool kHasZero>
AIT_INLINE uint32_t pair_of_codes(uint32_t word, int k, int zero) {
  constexpr bool kIsBfloat = std::is_same_v<T, bf16>;
  constexpr uint32_t kPower = kIsBfloat ? 0x43004300 : 0x64006400;  // 128 or 1,024
  if constexpr (kFormat == Format::kInt4) {  // whose zero is a code too
    const uint32_t offset = masked_and_flipped(word >> shift_of(kFormat, k), 0x000F000F, kPower | 0x00080008);
    return subtract_pairs(T(), offset, kPower + (8 + zero) * 0x10001);
  } else if constexpr (kFormat == Format::kFp8) {  // its bits go to the same places in the exponent and the mantissa
    const uint32_t high = pick_bytes(word, 0, k ? 0x3424 : 0x1404);
    const uint32_t bits = (high & 0x80008000) | (high & 0x7F007F00) >> (kIsBfloat ? 4 : 1);
    return multiply_pairs(T(), bits, kIsBfloat ? 0x7B807B80 : 0x5C005C00);  // 2^120 or 2^8
  } else if constexpr (kIsBfloat) {  // which has room for 7 bits, so the sign's bit chooses between 128 and 256
    const uint32_t low = pick_bytes(word, 0, k ? 0x4342 : 0x4140);
    const uint32_t codes = subtract_pairs(T(), masked_and_flipped(low, 0x007F007F, kPower), masked_and_flipped(low, 0x00800080, kPower));
    return kHasZero ? subtract_pairs(T(), codes, twice<T>(float(zero))) : codes;
  } else {
    const uint32_t offset = pick_bytes(word ^ 0x80808080, kPower, k ? 0x5352 : 0x5150);
    return subtract_pairs(T(), offset, kPower + (128 + zero) * 0x10001);
  }
}

}  // namespace ait
