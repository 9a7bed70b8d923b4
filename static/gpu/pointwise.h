// One thread for each chunk of columns.
#pragma once

#include "gpu/device.h"
#include "gpu/pack.h"

namespace ait {

constexpr int kPointwiseThreads = 256;

template <class Op>
__global__ __launch_bounds__(kPointwiseThreads) void pointwise_kernel(const Op op) {
  using index = typename Op::index;
  let_next_kernel_start();
  const index chunks = op.columns() / Op::kWidth, position = index(blockIdx.x) * kPointwiseThreads + threadIdx.x;
  const index row = index_div(position, chunks), chunk = position - row * chunks;
  wait_for_earlier_kernels();
  if (row >= op.rows()) return;
  typename Op::Packs in;
  op.load(0, row, chunk, in);
  op.finish(0, row, chunk, in, nullptr, nullptr);
}

template <class Op>
int pointwise(const Context& context, const Op& op) {
  const int64_t chunks = int64_t(op.rows()) * (op.columns() / Op::kWidth);
  return launch(context, {ceil_div(chunks, kPointwiseThreads), kPointwiseThreads}, pointwise_kernel<Op>, op);
}

}  // namespace ait
