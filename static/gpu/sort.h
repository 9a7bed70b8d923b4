// One block for each row. A few positions are picked one by one, and more are sorted by a bitonic network.
#pragma once

#include "gpu/device.h"
#include "kernels/ordering.h"

namespace ait {

constexpr int kMostPicked = 64;

template <class Op>
constexpr int kSortThreads = Op::kLongest <= 128 ? kWave : Op::kLongest <= 4096 ? 256 : 1024;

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

// Every comparison points the same way, so elements past the end need not exist.
template <class Op, class index = typename Op::index>
AIT_INLINE void sort_all(const Op& op, index row) {
  int64_t* positions = op.positions(row);
  for (index column = threadIdx.x; column < op.columns(); column += kSortThreads<Op>) positions[column] = column;
  for (int64_t run = 1; run < op.columns(); run *= 2) {
    for (int64_t gap = run; gap; gap /= 2) {
      __syncthreads();
      for (int64_t pair = threadIdx.x;; pair += kSortThreads<Op>) {
        const int64_t low = 2 * pair - (pair & (gap - 1)), high = gap == run ? low ^ (2 * run - 1) : low + gap;
        if (low >= op.columns()) break;
        if (high >= op.columns()) continue;
        const index a = positions[low], b = positions[high];
        if (ranked(op, row, b).precedes(ranked(op, row, a))) positions[low] = b, positions[high] = a;
      }
    }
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
