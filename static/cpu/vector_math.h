// Float functions without branches or calls, so that loops over them vectorise. Each is within 2 ulps.
// The polynomials are minimax fits over the reduced ranges.
#pragma once

#include "kernels/portability.h"

namespace ait {

// Kernels are compiled without contraction, so a fused multiply-add has to be asked for.
AIT_INLINE float multiply_add(float a, float b, float c) {
#if defined(__FMA__) || defined(__aarch64__)
  return __builtin_fmaf(a, b, c);
#else
  return a * b + c;
#endif
}

AIT_INLINE float polynomial(float, float last) { return last; }

template <class... Higher>
AIT_INLINE float polynomial(float x, float lowest, Higher... higher) {
  return multiply_add(x, polynomial(x, higher...), lowest);
}

constexpr float kLn2High = 0.693359375f, kLn2Low = -2.12194440e-4f;  // multiples of the first are exact
constexpr float kLog2E = 1.44269504f;
constexpr float kRounder = 0x1.8p23f;  // adding it leaves the nearest integer in the low bits

struct Exponential {
  float mantissa;
  int32_t exponent;
};

AIT_INLINE Exponential split_exp(float x) {
  const float shifted = multiply_add(x, kLog2E, kRounder), n = shifted - kRounder;
  const float r = multiply_add(n, -kLn2Low, multiply_add(n, -kLn2High, x));
  const float tail = polynomial(r, 0.49999994f, 0.166665211f, 0.041668389f, 0.0083687352f, 0.00138145592f);
  return {1.f + multiply_add(r * r, tail, r), int32_t(bit_cast<uint32_t>(shifted) - bit_cast<uint32_t>(kRounder))};
}

AIT_INLINE float power_of_two(int32_t exponent) { return bit_cast<float>((uint32_t(exponent) + 127) << 23); }

// For x from -87 to 88, where the result is a normal number.
AIT_INLINE float moderate_exp(float x) {
  const Exponential parts = split_exp(x);
  return parts.mantissa * power_of_two(parts.exponent);
}

// For x up to 128. Within 3 ulps, but 0 below -126.5.
AIT_INLINE float quick_exp2(float x) {
  const float limited = x < -127.f ? -127.f : x;
  const float shifted = limited + (kRounder + 127.f), r = limited - (shifted - (kRounder + 127.f));
  const float mantissa = polynomial(r, 1.f, 0.693147004f, 0.240222424f, 0.0555073358f, 0.00967151579f, 0.00132647355f);
  return mantissa * bit_cast<float>(bit_cast<uint32_t>(shifted) << 23);
}

AIT_INLINE float exp(float x) {
  const bool vanishes = x < -104.f;  // computing an underflow is slow, and masked scores are full of them
  const Exponential parts = split_exp(vanishes ? 0.f : x > 89.f ? 89.f : x);
  const int32_t half = parts.exponent >> 1;
  const float result = parts.mantissa * power_of_two(half) * power_of_two(parts.exponent - half);
  return vanishes ? 0.f : result;
}

AIT_INLINE float erf(float x) {
  const float magnitude = __builtin_fabsf(x), t = (magnitude > 4.f ? 4.f : magnitude) - 1.f;
  const float series = polynomial(x * x, 0.128379166f, -0.37612626f, 0.112836003f, -0.0268544443f, 0.00518953567f,
                                  -0.000802084222f, 7.88912294e-05f);
  const float near = multiply_add(x, series, x);
  const float log_erfc = polynomial(t, -1.84960556f, -2.63896751f, -0.843107104f, -0.0415634811f, 0.0100464523f,
                                    -0.00201196643f, 0.000289527961f, -2.16867629e-05f);
  const float far = __builtin_copysignf(1.f - moderate_exp(log_erfc), x);
  return magnitude >= 1.f ? far : near;
}

AIT_INLINE float tanh(float x) {
  const float magnitude = __builtin_fabsf(x), square = x * x;
  const float series = polynomial(square, -0.333332837f, 0.133314908f, -0.0537434965f, 0.0206505861f, -0.0057170447f);
  const float near = multiply_add(magnitude * square, series, magnitude);
  const float far = 1.f - 2.f / (moderate_exp(2.f * (magnitude > 10.f ? 10.f : magnitude)) + 1.f);
  return __builtin_copysignf(magnitude >= 0.625f ? far : near, x);
}

AIT_INLINE float log(float x) {
  const bool is_subnormal = x < 0x1p-126f;
  const uint32_t bits = bit_cast<uint32_t>(is_subnormal ? x * 0x1p23f : x);
  const int32_t exponent = int32_t(bits - bit_cast<uint32_t>(0.70710678f)) >> 23;
  const float f = bit_cast<float>(bits - (uint32_t(exponent) << 23)) - 1.f;
  const float n = float(exponent) - (is_subnormal ? 23.f : 0.f);
  const float series = polynomial(f, -0.5f, 0.333333313f, -0.250008196f, 0.200012267f, -0.166233569f, 0.142017588f,
                                  -0.131601825f, 0.12761575f, -0.0763449296f);
  const float result = multiply_add(n, kLn2High, f + multiply_add(f * f, series, n * kLn2Low));
  const float special = x == 0.f ? -AIT_INFINITY : x < 0.f ? AIT_NAN : x;
  return (x > 0.f) & (x < AIT_INFINITY) ? result : special;
}

}  // namespace ait
