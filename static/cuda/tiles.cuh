// Which tile of a matmul's result a block computes, and the epilogue on one thread's part of it.
#pragma once

#include "cuda/launch.cuh"
#include "cuda/pack.cuh"
#include "kernels/patches.h"
#include "kernels/reductions.h"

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

constexpr int kLongestRun = 8;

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

  AIT_INLINE void finish(const Op& op, index batch, index row, index column, const float (&sums)[kColumns],
                         float* reduced = nullptr) const {
#pragma unroll
    for (int i = 0; i < kChunks; ++i) {
      if (row < op.rows() && column + i * Op::kWidth < op.columns()) {
        op.finish(batch, row, index_div<index>(column, Op::kWidth) + i, packs_[i], sums + i * Op::kWidth,
                  reduced + i * Op::kWidth);
      }
    }
  }

 private:
  static constexpr int kChunks = kColumns / Op::kWidth;
  typename Op::Packs packs_[kChunks];
};

// What an epilogue reduces, for a thread's runs in two rows. A warp's runs make up one piece: 32 columns of
// 2 * kColumns rows. Every thread of the warp must call `store`.
template <class Op, int kColumns>
class Partials {
  using index = typename Op::index;
  static constexpr int kLanesAcross = 32 / kColumns, kPieceRows = 2 * kColumns;

 public:
  AIT_INLINE explicit Partials(const Op& op) : op_(op) {
    op.for_each_partial([&](int number, auto kind, bool, float*) {
#pragma unroll
      for (int i = 0; i < 2 * kColumns; ++i)
        values_[i / kColumns][number * kLongestRun + i % kColumns] = kind.template start<float>();
    });
  }

  AIT_INLINE float* line(int number) { return values_[number]; }

  AIT_INLINE void store(index batch, index upper, index lower, index column) const {
    const int lane = threadIdx.x % 32;
    op_.for_each_partial([&](int number, auto kind, bool along_row, float* pieces) {
      const auto across_lanes = [&](float value, int nearest, int end) {
#pragma unroll
        for (int distance = nearest; distance < end; distance *= 2)
          value = kind.combine(value, __shfl_xor_sync(kWholeWarp, value, distance));
        return value;
      };
      const auto at = [&](int line, int i) { return values_[line][number * kLongestRun + i]; };
      if (along_row) {
#pragma unroll
        for (int line = 0; line < 2; ++line) {
          float value = at(line, 0);
#pragma unroll
          for (int i = 1; i < kColumns; ++i) value = kind.combine(value, at(line, i));
          value = across_lanes(value, 1, kLanesAcross);
          const index row = line ? lower : upper;
          if (lane % kLanesAcross == 0 && row < op_.rows() && column < op_.columns())
            pieces[(batch * op_.rows() + row) * ceil_div(op_.columns(), 32) + column / 32] = value;
        }
      } else {
#pragma unroll
        for (int i = 0; i < kColumns; ++i) {
          const float value = across_lanes(kind.combine(at(0, i), at(1, i)), kLanesAcross, 32);
          if (lane < kLanesAcross && upper < op_.rows() && column + i < op_.columns())
            pieces[(batch * ceil_div(op_.rows(), kPieceRows) + upper / kPieceRows) * op_.columns() + column + i] = value;
        }
      }
    });
  }

 private:
  const Op& op_;
  float values_[2][(Op::kPartials ? Op::kPartials : 1) * kLongestRun];
};

}  // namespace ait
