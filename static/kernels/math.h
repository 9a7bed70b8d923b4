// One function for each scalar primitive, with PyTorch's rules for NaN, overflow and negative operands.
#pragma once

#include "kernels/activations.h"
#include "kernels/half.h"
#include "kernels/indices.h"

#if AIT_ON_GPU
#define AIT_LIBM(name) ::name
#else
#include "cpu/vector_math.h"
#define AIT_LIBM(name) __builtin_##name
#endif

namespace ait {

template <class T> constexpr bool kIsFloat = T(0.5) != T(0) && T(0.5) != T(1);

#define AIT_DOUBLE_FUNCTION(name, libm) \
  AIT_INLINE double name(double x) { return AIT_LIBM(libm)(x); }
#define AIT_FUNCTION(name, libm)  \
  AIT_DOUBLE_FUNCTION(name, libm) \
  AIT_INLINE float name(float x) { return AIT_LIBM(libm##f)(x); }
#if AIT_ON_GPU
#define AIT_VECTOR_FUNCTION(name) AIT_FUNCTION(name, name)
AIT_FUNCTION(rsqrt, rsqrt)
#else
#define AIT_VECTOR_FUNCTION(name) AIT_DOUBLE_FUNCTION(name, name)
AIT_INLINE float rsqrt(float x) { return 1.f / __builtin_sqrtf(x); }
AIT_INLINE double rsqrt(double x) { return 1. / __builtin_sqrt(x); }
#endif

AIT_VECTOR_FUNCTION(exp)
AIT_VECTOR_FUNCTION(log)
AIT_VECTOR_FUNCTION(tanh)
AIT_VECTOR_FUNCTION(erf)
AIT_FUNCTION(expm1, expm1)
AIT_FUNCTION(log1p, log1p)
AIT_FUNCTION(sin, sin)
AIT_FUNCTION(cos, cos)
AIT_FUNCTION(tan, tan)
AIT_FUNCTION(asin, asin)
AIT_FUNCTION(acos, acos)
AIT_FUNCTION(atan, atan)
AIT_FUNCTION(sinh, sinh)
AIT_FUNCTION(cosh, cosh)
AIT_FUNCTION(asinh, asinh)
AIT_FUNCTION(acosh, acosh)
AIT_FUNCTION(atanh, atanh)
AIT_FUNCTION(erfc, erfc)
AIT_FUNCTION(lgamma, lgamma)
AIT_FUNCTION(sqrt, sqrt)
AIT_FUNCTION(abs, fabs)
AIT_FUNCTION(floor, floor)
AIT_FUNCTION(ceil, ceil)
AIT_FUNCTION(trunc, trunc)
AIT_FUNCTION(round, nearbyint)

#define AIT_BINARY_FUNCTION(name)                                              \
  AIT_INLINE float name(float a, float b) { return AIT_LIBM(name##f)(a, b); } \
  AIT_INLINE double name(double a, double b) { return AIT_LIBM(name)(a, b); }
AIT_BINARY_FUNCTION(pow)
AIT_BINARY_FUNCTION(fmod)
AIT_BINARY_FUNCTION(atan2)
AIT_BINARY_FUNCTION(hypot)
AIT_BINARY_FUNCTION(copysign)

// A float goes to a narrow integer by way of a wide one, and so wraps as it does in PyTorch.
template <class To, class From>
AIT_INLINE To convert(From value) {
  if constexpr (kIsFloat<From> && sizeof(To) < 4 && To(2) != To(1)) return To(int64_t(value));
  return To(value);
}

// Floats are rounded at every step. Were a product fused into an addition, a value that is computed in two places
// could differ between them. A CPU's kernels are compiled with -ffp-contract=off.
#if defined(__CUDA_ARCH__)
#define AIT_ROUNDED(operation, intrinsic) return intrinsic(a, b)
#elif defined(__clang__)
#define AIT_ROUNDED(operation, intrinsic) _Pragma("clang fp contract(off)") return a operation b
#else
#define AIT_ROUNDED(operation, intrinsic) return a operation b
#endif

// Integers wrap around.
#define AIT_ARITHMETIC(name, operation)                                                   \
  AIT_INLINE float name(float a, float b) { AIT_ROUNDED(operation, __f##name##_rn); }     \
  AIT_INLINE double name(double a, double b) { AIT_ROUNDED(operation, __d##name##_rn); }  \
  template <class T>                                                                      \
  AIT_INLINE T name(T a, T b) {                                                           \
    if constexpr (sizeof(T) < 8) return T(uint32_t(a) operation uint32_t(b));             \
    else return T(uint64_t(a) operation uint64_t(b));                                     \
  }
AIT_ARITHMETIC(add, +)
AIT_ARITHMETIC(sub, -)
AIT_ARITHMETIC(mul, *)

template <class T> AIT_INLINE T neg(T x) { return kIsFloat<T> ? T(-x) : sub(T(0), x); }
template <class T> AIT_INLINE T abs(T x) { return x > T(0) ? x : neg(x); }
// With both comparisons in one condition, gcc does not vectorise a chain of these.
template <class T> AIT_INLINE T minimum(T a, T b) { const T least = a < b ? a : b; return a != a ? a : least; }
template <class T> AIT_INLINE T maximum(T a, T b) { const T most = a > b ? a : b; return a != a ? a : most; }
#if __CUDA_ARCH__ >= 800
AIT_INLINE float minimum(float a, float b) { asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
AIT_INLINE float maximum(float a, float b) { asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
#endif
template <class T> AIT_INLINE T bit_and(T a, T b) { return a & b; }
template <class T> AIT_INLINE T bit_or(T a, T b) { return a | b; }
template <class T> AIT_INLINE T bit_xor(T a, T b) { return a ^ b; }
template <class T> AIT_INLINE T bit_not(T x) { return ~x; }
AIT_INLINE bool bit_not(bool x) { return !x; }

// A count that is negative, or as large as the type is wide, shifts every bit out.
template <class T> AIT_INLINE bool shifts_out(T count) { return uint64_t(int64_t(count)) >= 8 * sizeof(T); }
template <class T> AIT_INLINE T left_shift(T a, T b) { return shifts_out(b) ? T(0) : T(uint64_t(a) << b); }
template <class T> AIT_INLINE T right_shift(T a, T b) { return T(int64_t(a) >> (shifts_out(b) ? 63 : b)); }

// Of integers. A check reports a division by zero; here it must only not stop the process.
template <class T> AIT_INLINE T div(T a, T b) { return b == 0 ? T(0) : int64_t(b) == -1 ? neg(a) : T(a / b); }
template <class T> AIT_INLINE T fmod(T a, T b) { return b == 0 || int64_t(b) == -1 ? T(0) : T(a % b); }

template <class T>
AIT_INLINE T pow(T base, T exponent) {
  if (int64_t(exponent) < 0) return abs(base) != 1 ? T(0) : exponent & 1 ? base : T(1);
  T result = 1;
  for (uint64_t bits = exponent; bits; bits >>= 1, base = mul(base, base))
    result = bits & 1 ? mul(result, base) : result;
  return result;
}

template <class T>
AIT_INLINE bool rounds_past(T rest, T divisor) {
  return rest != T(0) && (rest > T(0)) != (divisor > T(0));
}

template <class T>
AIT_INLINE T remainder(T a, T b) {
  const T rest = fmod(a, b);
  return rounds_past(rest, b) ? T(rest + b) : rest;
}

template <class T>
AIT_INLINE T div_floor(T a, T b) {
  const T rest = fmod(a, b);
  if constexpr (kIsFloat<T>) return b == 0 ? a / b : round((a - rest) / b) - T(rounds_past(rest, b));
  else return div(a, b) - T(rounds_past(rest, b));
}

}  // namespace ait
