// The order of a sort. It is total, so every algorithm gives the same, stable, result.
#pragma once

#include "kernels/math.h"

namespace ait {

template <class Op>
struct Ranked {
  typename Op::Key key;
  typename Op::index position;

  AIT_INLINE bool precedes(const Ranked& other) const {
    const auto low = Op::kDescending ? other.key : key, high = Op::kDescending ? key : other.key;
    if (low != low) return high != high && position < other.position;  // NaN is the greatest
    return low == high ? position < other.position : !(low > high);
  }
};

template <class Op>
AIT_INLINE Ranked<Op> ranked(const Op& op, typename Op::index row, typename Op::index position) {
  return {op.key(row, position), position};
}

}  // namespace ait
