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

// Whether the places exist and never descend in a lane's part of a row, and on into the next part.
template <class Op>
AIT_INLINE bool ascends(const Op& op, typename Op::index row, int lane, int lanes) {
  using index = typename Op::index;
  const index length = ceil_div<index>(op.columns(), lanes), first = index_min<index>(lane * length, op.columns());
  const index count = index_min<index>(length + 1, op.columns() - first);
  index last = 0;
  bool all = true;
#pragma unroll 4
  for (index i = 0; i < count; ++i) {
    const index place = op.place(row, first + i);
    all &= place >= last;
    last = place;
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
  if constexpr (Op::kCombines) {
    constexpr int kAhead = 16;
    auto total = *op.target(place);
    for (; end - column >= kAhead; column += kAhead) {
      decltype(total) values[kAhead];
#pragma unroll
      for (int i = 0; i < kAhead; ++i) values[i] = op.value(row, column + i);
#pragma unroll
      for (int i = 0; i < kAhead; ++i) total = Op::Kind::combine(total, values[i]);
    }
    for (; column < end; ++column) total = Op::Kind::combine(total, op.value(row, column));
    *op.target(place) = total;
  } else {
    for (; column < end; ++column) op.update(row, column, place);
  }
}

template <class Op>
__global__ __launch_bounds__(kScatterThreads) void scatter_kernel(const Op op, const ScatterShape shape) {
  using index = typename Op::index;
  __shared__ bool parts_ascend[kScatterThreads];
  let_next_kernel_start();
  const int blocks_each = shape.shares / shape.lanes, lane = threadIdx.x / shape.band, own = threadIdx.x % shape.band;
  const int share = blockIdx.x % blocks_each * shape.lanes + lane;
  const index row = index(blockIdx.x / blocks_each) * shape.band + own;
  const bool has_work = lane < shape.lanes && row < op.rows();
  wait_for_earlier_kernels();
  parts_ascend[threadIdx.x] = has_work && shape.shares > 1 && ascends(op, row, lane, shape.lanes);
  __syncthreads();
  if (!has_work) return;
  bool row_ascends = true;
  for (int other = 0; other < shape.lanes; ++other) row_ascends &= parts_ascend[other * shape.band + own];
  if (!row_ascends) return update_own_places(op, row, share, shape.shares);
  for (int64_t column = share; column < op.columns(); column += shape.shares) {
    const index place = op.place(row, index(column));
    if (column == 0 || op.place(row, index(column - 1)) != place) update_run(op, row, index(column), place);
  }
}

template <class Op>
int scatter(const Context& context, const Op& op) {
  constexpr int kNeighbours = 8;  // rows that a block keeps together, since they are often neighbours in memory
  const int64_t rows = op.rows(), room = int64_t(context.multiprocessors) * 512;
  if (rows == 0) return 0;
  const int wanted = index_max<int64_t>(index_min<int64_t>(room / rows, op.columns() / 4), 1);
  const int band = index_min<int64_t>(rows, index_max(kScatterThreads / wanted, kNeighbours));
  const int lanes = index_min(kScatterThreads / band, wanted), blocks_each = wanted / lanes;
  const ScatterShape shape{band, lanes, blocks_each * lanes};
  return launch(context, {ceil_div<int64_t>(rows, band) * blocks_each, kScatterThreads}, scatter_kernel<Op>, op, shape);
}

}  // namespace ait
