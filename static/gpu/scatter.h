// Updates a tensor in place, with no atomics, so every run gives the same bits.
//
// Where the rows are too few to fill the GPU, several threads share a row. If its places never descend, as when a
// prompt goes into a cache or bags are summed, the updates that meet are neighbours, and the thread that has the first
// makes them all. Otherwise the threads share out the places, and each makes its own places' updates in order.
#pragma once

#include "gpu/device.h"
#include "kernels/reductions.h"

namespace ait {

constexpr int kScatterThreads = 256;

struct ScatterShape {
  int band;    // rows in a block
  int lanes;   // threads that a row has in each of its blocks
  int shares;  // threads that a row has in all
};

// Whether the places of a lane's columns exist, and none lies after the next column's.
template <class Op>
AIT_INLINE bool ascends(const Op& op, typename Op::index row, int lane, int lanes) {
  using index = typename Op::index;
  constexpr int kAhead = 4;  // so that their loads overlap
  const int64_t last = op.columns() - 1;
  bool all = true;
  for (int64_t first = lane; first <= last && all; first += kAhead * lanes) {
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      const int64_t column = index_min(first + i * lanes, last);
      const index place = op.place(row, index(column));
      all &= (place >= 0) & (place <= op.place(row, index(index_min(column + 1, last))));
    }
  }
  return all;
}

template <class Op>
AIT_INLINE void update_own_places(const Op& op, typename Op::index row, int share, int shares) {
  using index = typename Op::index;
  constexpr int kAhead = 8;  // places found before any is written, so that their loads overlap
  for (index first = 0; first < op.columns(); first += kAhead) {
    index places[kAhead];
#pragma unroll
    for (int i = 0; i < kAhead; ++i) places[i] = first + i < op.columns() ? op.place(row, first + i) : -1;
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      const uint32_t hash = uint32_t(places[i]) * 2654435761u;  // a row's places are often a power of two apart
      if (places[i] >= 0 && int(__umulhi(hash, shares)) == share) op.update(row, first + i, places[i]);
    }
  }
}

// The first column after `first` that has a later place. Steps double and then halve, since most runs are short.
template <class Op, class index = typename Op::index>
AIT_INLINE index end_of_run(const Op& op, index row, index first, index place) {
  const auto is_in_run = [&](int64_t column) { return column < op.columns() && op.place(row, index(column)) == place; };
  int64_t last = first, step = 1;
  for (; is_in_run(last + step); step *= 2) last += step;
  while (step /= 2) last += is_in_run(last + step) ? step : 0;
  return index(last + 1);
}

// A long run is combined in a register, in order, from values that are loaded many at a time.
template <class Op, class index = typename Op::index>
AIT_INLINE void update_run(const Op& op, index row, index column, index place) {
  const index end = end_of_run(op, row, column, place);
  if (end == column + 1) return op.update(row, column, place);
  if constexpr (Op::kCombines) {
    constexpr int kAhead = 16;
    auto total = *op.target(place);
    for (index left = end - column; left > 0; left -= kAhead) {
      decltype(total) values[kAhead];
#pragma unroll
      for (int i = 0; i < kAhead; ++i) values[i] = op.value(row, end - index_max<index>(left - i, 1));
#pragma unroll
      for (int i = 0; i < kAhead; ++i) total = i < left ? Op::Kind::combine(total, values[i]) : total;
    }
    *op.target(place) = total;
  } else {
    for (; column < end; ++column) op.update(row, column, place);
  }
}

// Every thread of the block must call it.
template <class Op>
AIT_INLINE bool row_ascends(const Op& op, const ScatterShape& shape, typename Op::index first_row, bool has_work) {
  __shared__ bool descends[kScatterThreads];
  const int own = Op::kRowsAreAlike ? 0 : threadIdx.x % shape.band;
  descends[threadIdx.x] = false;
  __syncthreads();
  const bool own_part_ascends = Op::kRowsAreAlike ? ascends(op, first_row, threadIdx.x, kScatterThreads)
                                                  : !has_work || ascends(op, first_row + own, threadIdx.x / shape.band, shape.lanes);
  if (!own_part_ascends) descends[own] = true;
  __syncthreads();
  return !descends[own];
}

template <class Op>
__global__ __launch_bounds__(kScatterThreads) void scatter_kernel(const Op op, const ScatterShape shape) {
  using index = typename Op::index;
  let_next_kernel_start();
  const int blocks_each = shape.shares / shape.lanes, lane = threadIdx.x / shape.band;
  const int share = blockIdx.x % blocks_each * shape.lanes + lane;
  const index first_row = index(blockIdx.x / blocks_each) * shape.band, row = first_row + threadIdx.x % shape.band;
  const bool has_work = lane < shape.lanes && row < op.rows();
  wait_for_earlier_kernels();
  const bool is_in_order = shape.shares > 1 && row_ascends(op, shape, first_row, has_work);
  if (!has_work) return;
  if (!is_in_order) return update_own_places(op, row, share, shape.shares);
  for (int64_t column = share; column < op.columns(); column += shape.shares) {
    const index place = op.place(row, index(column));
    if (place >= 0 && (column == 0 || op.place(row, index(column - 1)) != place)) update_run(op, row, index(column), place);
  }
}

template <class Op>
int scatter(const Context& context, const Op& op) {
  // The rows that a block keeps together, since they are often neighbours in memory.
  constexpr int kNeighbours = Op::kRowsAreAlike ? 32 : 8;
  const int64_t rows = op.rows(), room = int64_t(context.multiprocessors) * 512;
  if (rows == 0) return 0;
  const int wanted = index_max<int64_t>(index_min<int64_t>(room / rows, op.columns() / 4), 1);
  const int band = index_min<int64_t>(rows, index_max(kScatterThreads / wanted, kNeighbours));
  const int lanes = index_min(kScatterThreads / band, wanted), blocks_each = wanted / lanes;
  const ScatterShape shape{band, lanes, blocks_each * lanes};
  return launch(context, {ceil_div<int64_t>(rows, band) * blocks_each, kScatterThreads}, scatter_kernel<Op>, op, shape);
}

}  // namespace ait
