// A tensor-core matmul's epilogue, straight from the accumulators.
//
// Of each 32 columns, the hardware gives lane q of a quad the columns 8j + 2q + e, for j < 4 and e < 2.
// B is packed as [columns][depth] with the model's column 8q + 2j + e in that place, so a thread holds
// 8 neighbouring results and stores them at once, with no pass through shared memory.
#pragma once

#include "gpu/tiles.h"

namespace ait {

// A warp has kSlabs slabs of 16 rows, kSlabStride apart, each kColumns wide.
template <class Op, int kSlabs, int kSlabStride, int kColumns>
class Epilogue {
  using index = typename Op::index;

 public:
  // Starts to load operands, so make it before the main loop.
  AIT_INLINE Epilogue(const Op& op, index batch, index row, index column)
      : op_(op), batch_(batch), row_(row + threadIdx.x % 32 / 4), column_(column + threadIdx.x % 4 * 8) {
    load(0);
  }

  AIT_INLINE void finish(const float (&sums)[kSlabs][kColumns / 2]) {
#pragma unroll
    for (int group = 0; group < kColumns / 32; ++group) {
      if (group + 1 < kColumns / 32) load(group + 1);
#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab) {
        Partials<Op, 2, 8, 0b11> partials(op_);
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          float run[8];
#pragma unroll
          for (int i = 0; i < 8; ++i) run[i] = sums[slab][group * 16 + i / 2 * 4 + half * 2 + i % 2];
          const int line = 2 * slab + half;
          runs_[group % 2][line].finish(op_, batch_, row_of(line), column_ + group * 32, run, partials.line(half));
        }
        partials.store(batch_, row_of(2 * slab), 8, column_ + group * 32);
      }
    }
  }

 private:
  AIT_INLINE index row_of(int line) const { return row_ + line / 2 * kSlabStride + line % 2 * 8; }

  AIT_INLINE void load(int group) {
#pragma unroll
    for (int line = 0; line < 2 * kSlabs; ++line)
      runs_[group % 2][line].load(op_, batch_, row_of(line), column_ + group * 32);
  }

  const Op& op_;
  const index batch_, row_, column_;
  Run<Op, 8> runs_[2][2 * kSlabs];
};

}  // namespace ait
