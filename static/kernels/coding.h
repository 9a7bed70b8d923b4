// How a matmul's weights are stored. A quantised weight is (code - zero) * scale.
//
// Codes are signed. Each 8 neighbouring int4 codes fill a 32-bit word, in which code k has the nibble k / 2 + k % 2 * 4.
#pragma once

#include <type_traits>

#include "kernels/half.h"

namespace ait {

enum class Format { kInt8, kInt4, kFp8 };

constexpr int kDepthMultiple = 32;  // to which codes are padded with zeros

// Two neighbouring codes, which tensor cores take in place of one half.
enum class i8x2 : uint16_t {};
enum class f8x2 : uint16_t {};

// Whether a tiled matmul widens its weights from codes.
template <class Op, class = void> constexpr bool kWidensCodes = false;
template <class Op> constexpr bool kWidensCodes<Op, std::void_t<typename Op::Weights>> = true;

template <class T>
struct Plain {
  using Stored = T;
  using Scale = float;
  static constexpr bool kIsCoded = false, kHasZeros = false;
  static constexpr int kBits = 8 * sizeof(T), kGroup = 0;
};

// With no group there are no scales here, since the epilogue applies them.
template <Format kItsFormat, class ItsScale, int kItsGroup, bool kItHasZeros>
struct Coded {
  using Stored = std::conditional_t<kItsFormat == Format::kFp8, f8, int8_t>;
  using Scale = ItsScale;
  static constexpr Format kFormat = kItsFormat;
  static constexpr bool kIsCoded = true, kHasZeros = kItHasZeros;
  static constexpr int kBits = kFormat == Format::kInt4 ? 4 : 8, kGroup = kItsGroup;
};

// Where one output's weights start.
template <class Weights>
struct Column {
  const typename Weights::Stored* data;
  const typename Weights::Scale* scales;
  const int8_t* zeros;
};

// The lowest bit of a word's code.
AIT_SHARED_INLINE constexpr int shift_of(Format format, int k) { return format == Format::kInt4 ? k / 2 * 4 + k % 2 * 16 : k * 8; }

template <Format kFormat>
AIT_INLINE float code_in(uint32_t word, int k) {
  constexpr int kBits = kFormat == Format::kInt4 ? 4 : 8;
  if constexpr (kFormat == Format::kFp8) return widen(f8(word >> shift_of(kFormat, k)));
  else return float(int32_t(word << (32 - kBits - shift_of(kFormat, k))) >> (32 - kBits));
}

}  // namespace ait
