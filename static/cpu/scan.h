// Running reductions, one row at a time.
#pragma once

#include "cpu/loop.h"

namespace ait {

template <class Op>
int scan(const Context& context, const Op& shared) {
  using Value = typename Op::Value;
  using Total = ait::Total<Value>;
  for_row_ranges(context, shared, [](const Op& op, int64_t first, int64_t end) {
    for (int64_t row = first; row < end; ++row) {
      Total total = Op::Kind::template start<Total>();
      for (int64_t column = 0; column < op.columns(); ++column) {
        total = Op::Kind::combine(total, Total(op.value(row, column)));
        op.finish(row, column, Value(total));
      }
    }
  });
  return 0;
}

}  // namespace ait
