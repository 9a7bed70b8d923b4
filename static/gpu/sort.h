// One block for each row. A few positions are picked one by one, and more are sorted by a bitonic network.
#pragma once

#include "gpu/device.h"
#include "kernels/ordering.h"

namespace ait {

constexpr int kMostPicked = 64;

template <class Op>
constexpr int kSortThreads = Op::kLongest <= 128 ? kWave : Op::kLongest <= 4096 ? 256 : 1024;

template <class Op>
constexpr int kSortTile = Op::kLongest <= 128 ? 128 : 2048;

// A position below 0 stands for no element.
template <class Op>
AIT_INLINE Ranked<Op> first_of(const Ranked<Op>& a, const Ranked<Op>& b) {
  return b.position < 0 || (a.position >= 0 && a.precedes(b)) ? a : b;
}

template <class Op>
AIT_INLINE Ranked<Op> first_in_block(Ranked<Op> own) {
  __shared__ Ranked<Op> waves[kSortThreads<Op> / kWave];
#pragma unroll
  for (int distance = kWave / 2; distance; distance /= 2)
    own = first_of<Op>(own, {shuffle_xor(own.key, distance), shuffle_xor(own.position, distance)});
  __syncthreads();
  if (threadIdx.x % kWave == 0) waves[threadIdx.x / kWave] = own;
  __syncthreads();
  for (const Ranked<Op>& other : waves) own = first_of(own, other);
  return own;
}

// Each thread offers the first of its own elements, and looks again only when that one has been taken.
template <class Op, class index = typename Op::index>
AIT_INLINE void pick_first(const Op& op, index row) {
  const auto first_after = [&](const Ranked<Op>& taken) {
    Ranked<Op> best{{}, -1};
    for (index column = threadIdx.x; column < op.columns(); column += kSortThreads<Op>) {
      const Ranked<Op> candidate = ranked(op, row, column);
      if (taken.position < 0 || taken.precedes(candidate)) best = first_of(best, candidate);
    }
    return best;
  };
  Ranked<Op> offer = first_after({{}, -1});
  for (index number = 0; number < op.count(); ++number) {
    if (first_in_block(offer).position != offer.position) continue;
    op.positions(row)[number] = offer.position;
    offer = first_after(offer);
  }
}

// One stage of the network. Every comparison points the same way, so elements past the end need not exist.
template <class Op, class Order>
AIT_INLINE void order_pairs(int64_t count, int64_t gap, bool begins_merge, const Order& order) {
  for (int64_t pair = threadIdx.x;; pair += kSortThreads<Op>) {
    const int64_t low = 2 * pair - (pair & (gap - 1)), high = begins_merge ? low ^ (2 * gap - 1) : low + gap;
    if (low >= count) break;
    if (high < count) order(low, high);
  }
  __syncthreads();
}

// The stages whose pairs lie within a tile work in shared memory: all that sort it, or the last ones of a longer merge.
template <class Op, class index = typename Op::index>
AIT_INLINE void order_tiles(const Op& op, index row, bool is_unsorted) {
  __shared__ Ranked<Op> tile[kSortTile<Op>];
  const auto order = [&](int low, int high) {
    const Ranked<Op> a = tile[low], b = tile[high];
    if (b.precedes(a)) tile[low] = b, tile[high] = a;
  };
  for (int64_t first = 0; first < op.columns(); first += kSortTile<Op>) {
    int64_t* const positions = op.positions(row) + first;
    const int count = index_min<int64_t>(op.columns() - first, kSortTile<Op>);
    for (int i = threadIdx.x; i < count; i += kSortThreads<Op>) tile[i] = ranked(op, row, index(is_unsorted ? first + i : positions[i]));
    __syncthreads();
    for (int run = is_unsorted ? 1 : kSortTile<Op> / 2; run < (is_unsorted ? count : kSortTile<Op>); run *= 2) {
      for (int gap = run; gap; gap /= 2) order_pairs<Op>(count, gap, is_unsorted && gap == run, order);
    }
    for (int i = threadIdx.x; i < count; i += kSortThreads<Op>) positions[i] = tile[i].position;
    __syncthreads();
  }
}

template <class Op, class index = typename Op::index>
AIT_INLINE void sort_all(const Op& op, index row) {
  int64_t* const positions = op.positions(row);
  const auto order = [&](int64_t low, int64_t high) {
    const index a = positions[low], b = positions[high];
    if (ranked(op, row, b).precedes(ranked(op, row, a))) positions[low] = b, positions[high] = a;
  };
  order_tiles(op, row, true);
  for (int64_t run = kSortTile<Op>; run < op.columns(); run *= 2) {
    for (int64_t gap = run; gap >= kSortTile<Op>; gap /= 2) order_pairs<Op>(op.columns(), gap, gap == run, order);
    order_tiles(op, row, false);
  }
}

template <class Op>
__global__ __launch_bounds__(kSortThreads<Op>) void sort_kernel(const Op op) {
  let_next_kernel_start();
  wait_for_earlier_kernels();
  if (op.count() <= kMostPicked) pick_first(op, typename Op::index(blockIdx.x));
  else sort_all(op, typename Op::index(blockIdx.x));
}

template <class Op>
int sort(const Context& context, const Op& op) {
  return launch(context, {op.rows(), kSortThreads<Op>}, sort_kernel<Op>, op);
}

}  // namespace ait
