// Which tile of a matmul's result a block computes, and the epilogue on one thread's part of it.
#pragma once

#include "cuda/launch.cuh"
#include "cuda/pack.cuh"

namespace ait {

template <class Op, int kRows = Op::kTileRows>
struct Tile {
  using index = typename Op::index;
  index batch, row, column;

  static AIT_SHARED_INLINE index count(const Op& op) {
    return op.batches() * ceil_div(op.rows(), kRows) * ceil_div(op.columns(), Op::kTileColumns);
  }

  // Neighbouring tiles share the larger operand, which is then read from memory once.
  static AIT_INLINE Tile at(const Op& op, index number) {
    const index down = ceil_div(op.rows(), kRows), across = ceil_div(op.columns(), Op::kTileColumns);
    const index batch = op.batches() == 1 ? 0 : index_div(number, down * across),
                within = number - batch * down * across;
    if (op.columns() > op.rows())
      return {batch, index_mod(within, down) * kRows, index_div(within, down) * Op::kTileColumns};
    return {batch, index_div(within, across) * kRows, index_mod(within, across) * Op::kTileColumns};
  }
};

// A run of neighbouring columns in one row. Points off the edge load a valid one's operands and store nothing.
template <class Op, int kColumns>
class Run {
  using index = typename Op::index;

 public:
  AIT_INLINE void load(const Op& op, index batch, index row, index column) {
#pragma unroll
    for (int i = 0; i < kChunks; ++i) {
      const index chunk = index_min<index>(index_div<index>(column, Op::kWidth) + i, op.columns() / Op::kWidth - 1);
      op.load(batch, index_min<index>(row, op.rows() - 1), chunk, packs_[i]);
    }
  }

  AIT_INLINE void finish(const Op& op, index batch, index row, index column, const float (&sums)[kColumns]) const {
#pragma unroll
    for (int i = 0; i < kChunks; ++i) {
      if (row < op.rows() && column + i * Op::kWidth < op.columns()) {
        op.finish(batch, row, index_div<index>(column, Op::kWidth) + i, packs_[i], sums + i * Op::kWidth);
      }
    }
  }

 private:
  static constexpr int kChunks = kColumns / Op::kWidth;
  typename Op::Packs packs_[kChunks];
};

}  // namespace ait
