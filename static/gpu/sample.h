// One block draws each row's token.
#pragma once

#include "gpu/device.h"
#include "kernels/sampling.h"

namespace ait {

struct OneBlock {
  static constexpr int kThreads = 1024;

  template <class Index, class Matters, class Value>
  static AIT_INLINE Best best(Index columns, const Matters&, const Value& value_at) {
    Best own{-AIT_INFINITY, 0};
#pragma unroll 8
    for (Index column = threadIdx.x; column < columns; column += kThreads) {
      const float value = value_at(column);
      if (value > own.value) own = {value, int32_t(column)};
    }
    return across_block(own, [](Best a, Best b) { return b.value > a.value || (b.value == a.value && b.column < a.column) ? b : a; });
  }

  template <class Index, class Matters, class Part>
  static AIT_INLINE Tally tally(Index columns, const Matters&, const Part& part_at) {
    const auto add = [](Tally a, Tally b) { return Tally{a.count + b.count, a.mass + b.mass}; };
    Tally own{0.f, 0.f};
#pragma unroll 8
    for (Index column = threadIdx.x; column < columns; column += kThreads) own = add(own, part_at(column));
    return across_block(own, add);
  }

 private:
  template <class Pair, class Combine>
  static AIT_INLINE Pair across_block(Pair own, const Combine& combine) {
    __shared__ Pair waves[kThreads / kWave];
#pragma unroll
    for (int distance = kWave / 2; distance; distance /= 2) {
      const auto [first, second] = own;
      own = combine(own, Pair{shuffle_xor(first, distance), shuffle_xor(second, distance)});
    }
    __syncthreads();
    if (threadIdx.x % kWave == 0) waves[threadIdx.x / kWave] = own;
    __syncthreads();
    own = waves[0];
    for (int wave = 1; wave < kThreads / kWave; ++wave) own = combine(own, waves[wave]);
    return own;
  }
};

template <class Op>
__global__ __launch_bounds__(OneBlock::kThreads) void sample_kernel(const Op op) {
  let_next_kernel_start();
  wait_for_earlier_kernels();
  const int32_t token = Sampler<Op, OneBlock>(op, blockIdx.x).draw();
  if (threadIdx.x == 0) op.tokens()[blockIdx.x] = token;
}

template <class Op>
int sample(const Context& context, const Op& op) {
  return launch(context, {op.rows(), OneBlock::kThreads}, sample_kernel<Op>, op);
}

}  // namespace ait
