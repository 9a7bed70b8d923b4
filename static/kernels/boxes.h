// Whether one box suppresses another, with torchvision's arithmetic.
#pragma once

#include "kernels/math.h"

namespace ait {

template <class Real>
struct Box {
  Real left, top, right, bottom;
  int64_t group;

  AIT_INLINE Real area() const { return mul(right - left, bottom - top); }

  AIT_INLINE bool suppresses(const Box& other, Real threshold) const {
    const Real width = maximum(minimum(right, other.right) - maximum(left, other.left), Real(0));
    const Real height = maximum(minimum(bottom, other.bottom) - maximum(top, other.top), Real(0));
    const Real shared = mul(width, height);  // rounded, and not fused into the sum
    return (group == other.group) & (shared / (area() + other.area() - shared) > threshold);
  }
};

template <class Op>
AIT_INLINE auto box_at(const Op& op, typename Op::index i) {
  return Box<decltype(op.left(i))>{op.left(i), op.top(i), op.right(i), op.bottom(i), op.group(i)};
}

}  // namespace ait
