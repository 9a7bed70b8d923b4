// 1 + erf(x) and 1 + tanh(x), as GELU has them, and SiLU. The sum hides the last bits near zero, which are the costly
// ones, so these take half the instructions or fewer. They are within 1e-6, or a millionth of a larger result.
#pragma once

#include "kernels/portability.h"

#if !AIT_ON_GPU
#include "cpu/vector_math.h"
#endif

namespace ait {

#if AIT_ON_GPU

AIT_INLINE float power_of_two(float x) {
#ifdef __CUDA_ARCH__
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return ::exp2f(x);
#endif
}

AIT_INLINE float reciprocal(float x) {
#ifdef __CUDA_ARCH__
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return 1.f / x;
#endif
}

// The polynomial is a minimax fit of log2(erfc(t)), weighted by erfc(t). It falls for ever, so t needs no limit.
AIT_INLINE float one_plus_erf(float x) {
  const float t = ::fabsf(x);
  const float tail =
      power_of_two(t * (-1.627889f + t * (-0.918509444f + t * (-0.148665431f + t * (0.0295898591f - t * 0.0029441027f)))));
  return x > 0.f ? 2.f - tail : tail;
}

AIT_INLINE float one_plus_tanh(float x) { return 2.f * reciprocal(1.f + power_of_two(x * -2.88539008f)); }
AIT_INLINE float silu(float x) { return x * reciprocal(1.f + power_of_two(x * -1.44269504f)); }

#else

// As above, with more terms.
AIT_INLINE float one_plus_erf(float x) {
  const float t = __builtin_fabsf(x);
  const float tail = quick_exp2(t * polynomial(t, -1.6279093f, -0.918403566f, -0.148552388f, 0.0284290295f, -0.000995767186f,
                                               -0.00134301023f, 0.000397306081f, -3.91722278e-05f));
  return x > 0.f ? 2.f - tail : tail;
}

AIT_INLINE float one_plus_tanh(float x) {
  const float exponent = x * (-2.f * kLog2E);
  return 2.f / (1.f + quick_exp2(exponent > 128.f ? 128.f : exponent));
}

AIT_INLINE float silu(float x) {
  const float exponent = x * -kLog2E;
  return x / (1.f + quick_exp2(exponent > 128.f ? 128.f : exponent));
}

#endif

}  // namespace ait
