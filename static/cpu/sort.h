// Sorts each row's positions, as far as they are wanted.
#pragma once

#include <algorithm>

#include "cpu/loop.h"
#include "kernels/ordering.h"

namespace ait {

template <class Op>
int sort(const Context& context, const Op& shared) {
  for_row_ranges(context, shared, [](const Op& op, int64_t first, int64_t end) {
    for (int64_t row = first; row < end; ++row) {
      const auto precedes = [&](int64_t a, int64_t b) { return ranked(op, row, a).precedes(ranked(op, row, b)); };
      int64_t* positions = op.positions(row);
      for (int64_t column = 0; column < op.columns(); ++column) positions[column] = column;
      if (op.count() * 8 < op.columns()) {
        std::partial_sort(positions, positions + op.count(), positions + op.columns(), precedes);
      } else {
        std::sort(positions, positions + op.columns(), precedes);
      }
    }
  });
  return 0;
}

}  // namespace ait
