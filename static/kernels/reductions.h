// Each kind of reduction: where it starts, and how it combines two values.
#pragma once

#include "kernels/math.h"

namespace ait {

template <class T>
AIT_INLINE T least() {
  if constexpr (kIsFloat<T>) return -AIT_INFINITY;
  else return T(-1) > T(0) ? T(0) : T(uint64_t(1) << (8 * sizeof(T) - 1));
}

// What a long run of values is added up in, as in PyTorch's scans.
template <class T> struct Widest { using Type = T; };
template <> struct Widest<float> { using Type = double; };
template <class T> using Total = typename Widest<T>::Type;

struct Sum {
  template <class T> static AIT_INLINE T start() { return T(0); }
  template <class T> static AIT_INLINE T combine(T a, T b) { return add(a, b); }
};

struct Prod {
  template <class T> static AIT_INLINE T start() { return T(1); }
  template <class T> static AIT_INLINE T combine(T a, T b) { return mul(a, b); }
};

struct Max {
  template <class T> static AIT_INLINE T start() { return least<T>(); }
  template <class T> static AIT_INLINE T combine(T a, T b) { return maximum(a, b); }
};

struct Min {
  template <class T>
  static AIT_INLINE T start() {
    if constexpr (kIsFloat<T>) return AIT_INFINITY;
    else return bit_not(least<T>());
  }
  template <class T> static AIT_INLINE T combine(T a, T b) { return minimum(a, b); }
};

struct Logsumexp {
  template <class T> static AIT_INLINE T start() { return -AIT_INFINITY; }
  template <class T>
  static AIT_INLINE T combine(T a, T b) {
    const T top = maximum(a, b);
    return abs(top) == AIT_INFINITY ? top : top + log1p(exp(minimum(a, b) - top));
  }
};

}  // namespace ait
