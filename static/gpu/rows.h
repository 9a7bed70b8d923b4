// Several reductions over one row, such as a norm or a softmax. A group of threads has the row.
#pragma once

#include "gpu/device.h"
#include "gpu/pack.h"
#include "kernels/reductions.h"

namespace ait {

template <class Op>
constexpr int kRowBlockThreads = Op::kRowThreads > kWave ? Op::kRowThreads : 128;

// Where a row fits in the group's registers it is loaded once; a longer one is loaded again for each pass.
template <class Op, int kThreads, int kKept>
class ThreadGroup {
  using index = typename Op::index;
  static constexpr int kInWave = kThreads < kWave ? kThreads : kWave;

 public:
  // It loads the constants, which come from further away, and so is best made while the last kernel still runs.
  AIT_INLINE ThreadGroup(const Op& op, index row, index columns) : op_(op), row_(row), chunks_(columns / Op::kWidth) {
#pragma unroll
    for (int i = 0; i < kKept; ++i) {
      if (member() + i * kThreads < chunks_) op.load_constants(0, row, member() + i * kThreads, kept_[i]);
    }
  }

  AIT_INLINE void load_variables() {
#pragma unroll
    for (int i = 0; i < kKept; ++i) {
      if (member() + i * kThreads < chunks_) op_.load_variables(0, row_, member() + i * kThreads, kept_[i]);
    }
  }

  AIT_INLINE bool is_leader() const { return member() == 0; }

  template <class Function>
  AIT_INLINE void for_each(const Function& function) const {
    if constexpr (kKept > 0) {
#pragma unroll
      for (int i = 0; i < kKept; ++i) {
        if (member() + i * kThreads < chunks_) function(member() + i * kThreads, kept_[i]);
      }
    } else {
#pragma unroll 4
      for (index chunk = member(); chunk < chunks_; chunk += kThreads) {
        typename Op::Packs in;
        op_.load(0, row_, chunk, in);
        function(chunk, in);
      }
    }
  }

  template <class Kind, class T, class Element>
  AIT_INLINE T reduce(const Element& element) const {
    T result = Kind::template start<T>();
    for_each([&](index chunk, const typename Op::Packs& in) {
      T partial = element(chunk, in, 0);
#pragma unroll
      for (int lane = 1; lane < Op::kWidth; ++lane) partial = Kind::combine(partial, T(element(chunk, in, lane)));
      result = Kind::combine(result, partial);
    });
#pragma unroll
    for (int distance = kInWave / 2; distance; distance /= 2)
      result = Kind::combine(result, shuffle_xor<kInWave>(result, distance));
    if constexpr (kThreads > kWave) {
      __shared__ T partials[kThreads / kWave];  // each reduction has its own, since `Element` differs
      if (threadIdx.x % kWave == 0) partials[threadIdx.x / kWave] = result;
      __syncthreads();
      result = partials[0];
#pragma unroll
      for (int wave = 1; wave < kThreads / kWave; ++wave) result = Kind::combine(result, partials[wave]);
    }
    return result;
  }

 private:
  static AIT_INLINE index member() { return threadIdx.x % kThreads; }

  const Op& op_;
  const index row_, chunks_;
  typename Op::Packs kept_[kKept ? kKept : 1];
};

template <class Op>
__global__ __launch_bounds__(kRowBlockThreads<Op>) void rows_kernel(const Op op) {
  using index = typename Op::index;
  let_next_kernel_start();
  const index row = index(blockIdx.x) * (kRowBlockThreads<Op> / Op::kRowThreads) + threadIdx.x / Op::kRowThreads;
  if (row >= op.rows()) return wait_for_earlier_kernels();
  ThreadGroup<Op, Op::kRowThreads, Op::kKeptChunks> group(op, row, op.columns());
  wait_for_earlier_kernels();
  group.load_variables();
  op.run(row, group);
}

template <class Op>
int rows(const Context& context, const Op& op) {
  const int64_t blocks = ceil_div<int64_t>(op.rows(), kRowBlockThreads<Op> / Op::kRowThreads);
  return launch(context, {blocks, kRowBlockThreads<Op>}, rows_kernel<Op>, op);
}

}  // namespace ait
