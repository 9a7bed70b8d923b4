// Running reductions. A group of threads takes a row, one stretch after another.
// In a long row each thread has a run of neighbours, so that a stretch's barriers serve more of them.
#pragma once

#include "gpu/device.h"
#include "kernels/reductions.h"

namespace ait {

constexpr int kScanThreads = 256;

template <class Op>
__global__ __launch_bounds__(kScanThreads) void scan_kernel(const Op op) {
  using index = typename Op::index;
  using Value = typename Op::Value;
  using Kind = typename Op::Kind;
  let_next_kernel_start();
  const index row = index(blockIdx.x) * (kScanThreads / Op::kRowThreads) + threadIdx.x / Op::kRowThreads;
  const int lane = threadIdx.x % kWave;
  wait_for_earlier_kernels();
  if (row >= op.rows()) return;
  const Value start = Kind::template start<Value>();
  Total<Value> before = start;  // the stretches so far
  constexpr int kRun = Op::kRowThreads > kWave ? 8 : 1;
  for (index first = 0; first < op.columns(); first += Op::kRowThreads * kRun) {
    const index column = first + threadIdx.x % Op::kRowThreads * kRun;
    Value own[kRun];
#pragma unroll
    for (int i = 0; i < kRun; ++i) own[i] = column + i < op.columns() ? op.value(row, column + i) : start;
#pragma unroll
    for (int i = 1; i < kRun; ++i) own[i] = Kind::combine(own[i - 1], own[i]);
    Value whole = own[kRun - 1];
    Total<Value> earlier = before;
    if constexpr (Op::kRowThreads >= kWave) {
#pragma unroll
      for (int distance = 1; distance < kWave; distance *= 2) {
        const Value other = shuffle(whole, (lane - distance) & (kWave - 1));
        if (lane >= distance) whole = Kind::combine(other, whole);
      }
      if constexpr (kRun > 1) {
        const Value of_earlier_lanes = shuffle(whole, (lane - 1) & (kWave - 1));
#pragma unroll
        for (int i = 0; i < kRun - 1; ++i) own[i] = lane > 0 ? Value(Kind::combine(of_earlier_lanes, own[i])) : own[i];
      }
      own[kRun - 1] = whole;
      whole = shuffle(whole, kWave - 1);
    }
    if constexpr (Op::kRowThreads > kWave) {
      __shared__ Value waves[Op::kRowThreads / kWave];
      __syncthreads();
      if (lane == 0) waves[threadIdx.x / kWave] = whole;
      __syncthreads();
      for (int wave = 0; wave < Op::kRowThreads / kWave; ++wave) {
        if (wave == threadIdx.x / kWave) earlier = before;
        before = Kind::combine(before, Total<Value>(waves[wave]));
      }
    } else {
      before = Kind::combine(before, Total<Value>(whole));
    }
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      if (column + i < op.columns()) op.finish(row, column + i, Value(Kind::combine(earlier, Total<Value>(own[i]))));
    }
  }
}

template <class Op>
int scan(const Context& context, const Op& op) {
  const int64_t blocks = ceil_div<int64_t>(op.rows(), kScanThreads / Op::kRowThreads);
  return launch(context, {blocks, kScanThreads}, scan_kernel<Op>, op);
}

}  // namespace ait
