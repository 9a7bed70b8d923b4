// The target's vector of floats, for the loops that the compiler would not vectorise well by itself.
#pragma once

#include <utility>

#include "cpu/vector_math.h"

namespace ait {

constexpr int kVectorLanes = AIT_VECTOR_BYTES / 4;
// clang lowers the alignment only in a typedef, and forgets it in a returned reference.
typedef float Vector __attribute__((vector_size(AIT_VECTOR_BYTES), aligned(4), may_alias));
using Integers = int32_t __attribute__((vector_size(AIT_VECTOR_BYTES)));

AIT_INLINE Vector vector_at(const float* place) { return *reinterpret_cast<const Vector*>(place); }
AIT_INLINE void put(float* place, Vector x) { *reinterpret_cast<Vector*>(place) = x; }

AIT_INLINE Vector multiply_add(Vector a, Vector b, Vector c) {
  Vector result;
#pragma omp simd
  for (int i = 0; i < kVectorLanes; ++i) result[i] = multiply_add(a[i], b[i], c[i]);
  return result;
}

template <int... kLane>
AIT_INLINE Integers numbered(std::integer_sequence<int, kLane...>) { return Integers{kLane...}; }

AIT_INLINE Integers lane_numbers() { return numbered(std::make_integer_sequence<int, kVectorLanes>()); }

// Lanes from kVectorLanes on are b's.
AIT_INLINE Vector shuffled(Vector a, Vector b, Integers lanes) {
#ifdef __clang__
  Vector result;
  for (int i = 0; i < kVectorLanes; ++i) result[i] = lanes[i] < kVectorLanes ? a[lanes[i]] : b[lanes[i] - kVectorLanes];
  return result;
#else
  return __builtin_shuffle(a, b, lanes);
#endif
}

template <class Combine>
AIT_INLINE float across(Vector x, const Combine& combine) {
#pragma GCC unroll 4
  for (int distance = kVectorLanes / 2; distance; distance /= 2) x = combine(x, shuffled(x, x, lane_numbers() ^ distance));
  return x[0];
}

AIT_INLINE float total_of(Vector x) {
  return across(x, [](Vector a, Vector b) AIT_LAMBDA { return a + b; });
}

// A square of kVectorLanes. Each round interleaves the upper rows with the lower ones.
AIT_INLINE void transpose(const float* from, int64_t from_stride, float* to, int64_t to_stride) {
  const Integers low = lane_numbers() / 2 + lane_numbers() % 2 * kVectorLanes, high = low + kVectorLanes / 2;
  Vector rows[kVectorLanes], next[kVectorLanes];
#pragma GCC unroll 16
  for (int i = 0; i < kVectorLanes; ++i) rows[i] = vector_at(from + i * from_stride);
#pragma GCC unroll 4
  for (int round = 1; round < kVectorLanes; round *= 2) {
#pragma GCC unroll 16
    for (int i = 0; i < kVectorLanes; ++i) next[i] = shuffled(rows[i / 2], rows[i / 2 + kVectorLanes / 2], i % 2 ? high : low);
#pragma GCC unroll 16
    for (int i = 0; i < kVectorLanes; ++i) rows[i] = next[i];
  }
#pragma GCC unroll 16
  for (int i = 0; i < kVectorLanes; ++i) put(to + i * to_stride, rows[i]);
}

}  // namespace ait
