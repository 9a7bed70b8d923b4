// Non-maximum suppression, on one thread: each box that is kept drops the later ones that it overlaps.
#pragma once

#include "cpu/loop.h"
#include "kernels/boxes.h"

namespace ait {

template <class Op>
int suppress(const Context&, const Op& shared) {
  const Op op = shared;  // a copy, which the flags' stores cannot change
  const int64_t count = op.count();
  const auto threshold = op.threshold();
  bool* const is_kept = op.is_kept();
  for (int64_t i = 0; i < op.columns(); ++i) is_kept[i] = i < count;
  for (int64_t first = 0; first < count; ++first) {
    if (!is_kept[first]) continue;
    const auto box = box_at(op, first);
#pragma omp simd
    for (int64_t i = first + 1; i < count; ++i) is_kept[i] &= !box.suppresses(box_at(op, i), threshold);
  }
  return 0;
}

}  // namespace ait
