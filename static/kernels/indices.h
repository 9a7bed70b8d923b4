// Arithmetic on sizes and offsets. Divisors are positive.
#pragma once

#include "kernels/portability.h"

namespace ait {

// Of a value that is not negative, which makes the cheaper unsigned division right.
template <class I>
AIT_SHARED_INLINE I index_div(I a, I b) {
  return sizeof(I) == 4 ? I(uint32_t(a) / uint32_t(b)) : I(uint64_t(a) / uint64_t(b));
}

template <class I> AIT_SHARED_INLINE I index_mod(I a, I b) { return a - index_div(a, b) * b; }
template <class I> AIT_SHARED_INLINE I index_floor_div(I a, I b) { return a / b - (a % b < 0); }
template <class I> AIT_SHARED_INLINE I index_floor_mod(I a, I b) { return a % b + (a % b < 0 ? b : 0); }
template <class I> AIT_SHARED_INLINE I index_min(I a, I b) { return a < b ? a : b; }
template <class I> AIT_SHARED_INLINE I index_max(I a, I b) { return a < b ? b : a; }
template <class I> AIT_SHARED_INLINE I ceil_div(I a, int b) { return index_div<I>(a + b - 1, b); }

AIT_INLINE void report(int32_t* fault) {
#if AIT_ON_GPU
  *fault = 1;
#else
  __atomic_store_n(fault, 1, __ATOMIC_RELAXED);
#endif
}

AIT_INLINE bool required(bool condition, int32_t* fault) {
  if (!condition) report(fault);
  return condition;
}

// An index from data. A bad one is reported and replaced, so that no kernel reads out of bounds.
template <class I>
AIT_INLINE I checked_index(int64_t value, I extent, int32_t* fault) {
  if (uint64_t(value) < uint64_t(extent)) return I(value);
  report(fault);
  return 0;
}

template <class I>
AIT_INLINE I wrapped_index(int64_t value, I extent, int32_t* fault) {
  return checked_index<I>(value < 0 ? value + extent : value, extent, fault);
}

}  // namespace ait
