// Updates a tensor in place, with no atomics, so every run gives the same bits.
//
// Each place belongs to one thread, which makes its updates in order. Where the rows are too few to fill the GPU,
// several threads share a row's places.
#pragma once

#include "gpu/device.h"
#include "kernels/reductions.h"

namespace ait {

constexpr int kScatterThreads = 128;

template <class Op>
__global__ __launch_bounds__(kScatterThreads) void scatter_kernel(const Op op, const int shares) {
  using index = typename Op::index;
  constexpr int kAhead = 8;  // places found before any is written, so that their loads overlap
  let_next_kernel_start();
  const index number = index(blockIdx.x) * kScatterThreads + threadIdx.x;
  const index share = index_div(number, op.rows()), row = number - share * op.rows();
  wait_for_earlier_kernels();
  if (share >= shares) return;
  for (index first = 0; first < op.columns(); first += kAhead) {
    index places[kAhead];
#pragma unroll
    for (int i = 0; i < kAhead; ++i) places[i] = first + i < op.columns() ? op.place(row, first + i) : -1;
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      const uint32_t hash = uint32_t(places[i]) * 2654435761u;  // a row's places are often a power of two apart
      if (places[i] >= 0 && index(__umulhi(hash, shares)) == share) op.update(row, first + i, places[i]);
    }
  }
}

template <class Op>
int scatter(const Context& context, const Op& op) {
  const int64_t rows = op.rows(), room = int64_t(context.multiprocessors) * 256;
  const int shares = rows ? index_max<int64_t>(index_min<int64_t>(room / rows, op.columns() / 4), 1) : 0;
  return launch(context, {ceil_div(rows * shares, kScatterThreads), kScatterThreads}, scatter_kernel<Op>, op, shares);
}

}  // namespace ait
