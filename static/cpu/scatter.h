// Updates a tensor in place. Threads share out the rows, which never meet, so the result does not depend on them.
#pragma once

#include "cpu/loop.h"

namespace ait {

template <class Op>
int scatter(const Context& context, const Op& shared) {
  constexpr int64_t kBand = 64;  // rows are often neighbours in memory
  for_row_ranges(context, shared, [](const Op& op, int64_t first, int64_t end) {
    for (int64_t band = first; band < end; band += kBand) {
      for (int64_t column = 0; column < op.columns(); ++column) {
        for (int64_t row = band; row < index_min(band + kBand, end); ++row) {
          if (const int64_t place = op.place(row, column); place >= 0) op.update(row, column, place);
        }
      }
    }
  });
  return 0;
}

}  // namespace ait
