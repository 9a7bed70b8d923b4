// Running reductions. A team of threads takes a row, one stretch after another.
#pragma once

#include "cuda/launch.cuh"
#include "kernels/reductions.h"

namespace ait {

constexpr int kScanThreads = 256;

template <class Op>
__global__ __launch_bounds__(kScanThreads) void scan_kernel(const Op op) {
  using index = typename Op::index;
  using Value = typename Op::Value;
  using Kind = typename Op::Kind;
  let_next_kernel_start();
  const index row = index(blockIdx.x) * (kScanThreads / Op::kTeam) + threadIdx.x / Op::kTeam;
  const int lane = threadIdx.x % 32;
  wait_for_earlier_kernels();
  if (row >= op.rows()) return;
  const Value start = Kind::template start<Value>();
  Value before = start;  // the stretches so far
  for (index first = 0; first < op.columns(); first += Op::kTeam) {
    const index column = first + threadIdx.x % Op::kTeam;
    Value own = column < op.columns() ? op.value(row, column) : start, whole = own, earlier = before;
    if constexpr (Op::kTeam >= 32) {
#pragma unroll
      for (int distance = 1; distance < 32; distance *= 2) {
        const Value other = Value(__shfl_up_sync(kWholeWarp, +own, distance));
        if (lane >= distance) own = Kind::combine(other, own);
      }
      whole = Value(__shfl_sync(kWholeWarp, +own, 31));
    }
    if constexpr (Op::kTeam > 32) {
      __shared__ Value warps[Op::kTeam / 32];
      __syncthreads();
      if (lane == 0) warps[threadIdx.x / 32] = whole;
      __syncthreads();
      for (int warp = 0; warp < Op::kTeam / 32; ++warp) {
        if (warp == threadIdx.x / 32) earlier = before;
        before = Kind::combine(before, warps[warp]);
      }
    } else {
      before = Kind::combine(before, whole);
    }
    if (column < op.columns()) op.finish(row, column, Kind::combine(earlier, own));
  }
}

template <class Op>
int scan(const Context& context, const Op& op) {
  return launch(context, {ceil_div<int64_t>(op.rows(), kScanThreads / Op::kTeam), kScanThreads}, scan_kernel<Op>, op);
}

}  // namespace ait
