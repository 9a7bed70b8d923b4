// The float types of 16 and 8 bits. They are only stored: arithmetic is in float.
#pragma once

#include "kernels/portability.h"

namespace ait {

enum class f16 : uint16_t {};
enum class bf16 : uint16_t {};
enum class f8 : uint8_t {};  // E4M3, which has no infinity

AIT_INLINE float widen(float value) { return value; }
AIT_INLINE float widen(bf16 value) { return bit_cast<float>(uint32_t(value) << 16); }

// Whether a finite value would round to infinity. Infinities themselves fit, and masks are made of them.
AIT_INLINE bool overflows_float16(float value) {
  const float magnitude = __builtin_fabsf(value);
  return (magnitude >= 65520.f) & (magnitude < AIT_INFINITY);
}

#ifdef __CUDA_ARCH__

AIT_INLINE float widen(f16 value) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(uint16_t(value)));
  return result;
}

AIT_INLINE f16 to_float16(float value) {
  uint16_t bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return f16(bits);
}

#elif defined(__HIP__)

AIT_INLINE float widen(f16 value) { return float(bit_cast<_Float16>(value)); }
AIT_INLINE f16 to_float16(float value) { return bit_cast<f16>(_Float16(value)); }

#else  // Without branches, so that loops over these vectorise on any CPU.

AIT_INLINE float widen(f16 value) {
  const uint32_t magnitude = uint32_t(value) & 0x7FFF, sign = (uint32_t(value) & 0x8000) << 16;
  const uint32_t normal = (magnitude << 13) + (magnitude >= 0x7C00 ? 224u << 23 : 112u << 23);
  const uint32_t tiny = bit_cast<uint32_t>(float(int32_t(magnitude)) * 0x1p-24f);
  return bit_cast<float>(sign | (magnitude < 0x400 ? tiny : normal));
}

AIT_INLINE f16 to_float16(float value) {
  const uint32_t bits = bit_cast<uint32_t>(value), magnitude = bits & 0x7FFFFFFF;
  const uint32_t rounded = (magnitude - (112u << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13;
  // Floats from 0.5 to 1 are spaced as float16's subnormals are, so this addition rounds to one.
  const uint32_t tiny = bit_cast<uint32_t>(bit_cast<float>(magnitude) + 0.5f) & 0x7FF;
  const uint32_t finite = magnitude < 113u << 23 ? tiny : rounded < 0x7C00 ? rounded : 0x7C00;
  return f16((bits >> 16 & 0x8000) | (magnitude > 0x7F800000 ? 0x7E00 : finite));
}

#endif

AIT_INLINE bf16 to_bfloat16(float value) {
#if __CUDA_ARCH__ >= 800
  uint16_t bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bf16(bits);
#else
  const uint32_t bits = bit_cast<uint32_t>(value);
  return bf16(value != value ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
#endif
}

// Its bits, moved to their places in a float16, are 256 times too small.
AIT_INLINE float widen(f8 value) {
  const uint32_t magnitude = uint32_t(value) & 0x7F, sign = uint32_t(value) & 0x80;
  return widen(f16(sign << 8 | (magnitude == 0x7F ? 0x7E00 : magnitude << 7))) * 256.f;
}

// What is too large becomes NaN, as in PyTorch.
AIT_INLINE f8 to_float8_e4m3fn(float value) {
#if __CUDA_ARCH__ >= 890
  uint16_t pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(value));
  return f8(__builtin_fabsf(value) > 464.f ? pair | 0x7F : pair);
#else
  const uint32_t bits = bit_cast<uint32_t>(value), magnitude = bits & 0x7FFFFFFF;
  const uint32_t rounded = (magnitude - (120u << 23) + 0x7FFFF + (magnitude >> 20 & 1)) >> 20;
  // Floats from 2^14 on are spaced as its subnormals are, so this addition rounds to one.
  const uint32_t tiny = bit_cast<uint32_t>(bit_cast<float>(magnitude) + 16384.f) & 0xF;
  return f8((bits >> 24 & 0x80) | (magnitude < 121u << 23 ? tiny : rounded < 0x7F ? rounded : 0x7F));
#endif
}

AIT_INLINE float round_if_it_fits_float16(float value) {
  const float rounded = widen(to_float16(value));
  return __builtin_fabsf(value) >= 65520.f ? value : rounded;
}

}  // namespace ait
