// Loads a vector of weights as floats, whatever they are stored as.
#pragma once

#include "cpu/anchors.h"
#include "cpu/vectors.h"

namespace ait {

typedef uint16_t Halves __attribute__((vector_size(AIT_VECTOR_BYTES / 2), aligned(2), may_alias));

AIT_INLINE Vector widened_at(const float* place) { return vector_at(place); }

template <class T>
AIT_INLINE Vector widened_at(const T* place) {
  constexpr bool kIsBfloat = std::is_same_v<T, bf16>;
  [[maybe_unused]] const Halves& halves = *reinterpret_cast<const Halves*>(place);
  Vector result;
#if defined(__F16C__) && defined(__AVX2__) && AIT_VECTOR_BYTES > 16  // gcc would widen each half of the vector apart
  if constexpr (kIsBfloat) {
    asm("vpmovzxwd %1, %0" : "=v"(result) : "m"(halves));
    result = Vector(Integers(result) << 16);
  } else {
    asm("vcvtph2ps %1, %0" : "=v"(result) : "m"(halves));
  }
#elif defined(__aarch64__) && AIT_VECTOR_BYTES == 16
  if constexpr (kIsBfloat) asm("shll %0.4s, %1.4h, #16" : "=w"(result) : "w"(halves));
  else asm("fcvtl %0.4s, %1.4h" : "=w"(result) : "w"(halves));
#else
  float values[kVectorLanes];
#pragma omp simd
  for (int i = 0; i < kVectorLanes; ++i) values[i] = widen(place[i]);
  result = vector_at(values);
#endif
  return result;
}

template <class T>
AIT_INLINE void widen_run(const T* from, float* to, int64_t count) {
  int64_t i = 0;
#pragma GCC unroll 4
  for (; i + kVectorLanes <= count; i += kVectorLanes) put(to + i, widened_at(from + i));
  for (; i < count; ++i) to[i] = widen(from[i]);
}

// Calls `visit` with a pointer of the type that the floats are stored as.
template <class Visit>
AIT_INLINE void with_type(FloatType type, const void* data, const Visit& visit) {
  if (type == FloatType::kFloat32) visit(static_cast<const float*>(data));
  else if (type == FloatType::kFloat16) visit(static_cast<const f16*>(data));
  else visit(static_cast<const bf16*>(data));
}

}  // namespace ait
