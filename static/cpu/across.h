// Reductions whose rows lie side by side in memory. A task takes a run of rows, and each has one lane of a vector.
#pragma once

#include "cpu/loop.h"

namespace ait {

constexpr int64_t kMostRowsInRun = 256;

// Calls add(column, results) for each column, in blocks, which keeps a long sum's rounding error small.
template <class Kind, class T, class Add>
AIT_INLINE void reduce_across(T* results, int64_t rows, int64_t columns, const Add& add) {
  constexpr int64_t kBlock = 64;
  alignas(64) T inner[kMostRowsInRun];
  alignas(64) Total<T> outer[kMostRowsInRun];
  const T start = Kind::template start<T>();
  for (int64_t row = 0; row < rows; ++row) outer[row] = inner[row] = start;
  for (int64_t block = 0; block < columns; block += kBlock) {
    const int64_t end = index_min(block + kBlock, columns);
    for (int64_t column = block; column < end; ++column) add(column, inner);
#pragma omp simd
    for (int64_t row = 0; row < rows; ++row) outer[row] = Kind::combine(outer[row], Total<T>(inner[row])), inner[row] = start;
  }
  for (int64_t row = 0; row < rows; ++row) results[row] = T(outer[row]);
}

template <class Op>
int across(const Context& context, const Op& shared) {
  const int64_t batches = shared.batches(), rows = shared.rows();
  const int64_t wanted = index_min<int64_t>(1 + batches * rows * shared.columns() / kGrain, context.threads);
  int64_t length = kMostRowsInRun;
  while (length > 16 && batches * ceil_div(rows, length) < (length > 64 ? 4 : 1) * wanted) length /= 2;
  const int64_t runs = ceil_div(rows, length), count = batches * runs, tasks = index_min(count, wanted > 1 ? wanted * 8 : 1);
  parallel_for(context, tasks, [&](int64_t task, float*) {
    const Op op = shared;  // a local copy, which no store can alias
    for (int64_t run = count * task / tasks, last = count * (task + 1) / tasks; run < last; ++run) {
      const int64_t begin = run % runs * length;
      op.run(run / runs, begin, index_min(begin + length, op.rows()));
    }
  });
  return 0;
}

}  // namespace ait
