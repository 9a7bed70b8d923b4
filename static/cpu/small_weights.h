// A matmul whose weights all stay in the nearest caches. Its sums are so short that storing them costs as much as making them.
//
// Each tile goes from its registers straight to the epilogue, so its stores drain while the next tile is multiplied.
// It adds in the order of panels.cpp, and gives the same bits.
#pragma once

#include "cpu/anchors.h"
#include "cpu/vectors.h"

namespace ait {

template <class Op>
class SmallWeights {
 public:
  static constexpr int kRows = AIT_TILE_ROWS;

  SmallWeights(const Op& op, int64_t batch) : op_(op), batch_(op.batches() == 1 ? 0 : batch) {}

  // The last tile may have fewer rows. It computes its last one again.
  AIT_INLINE void compute(int64_t row, int count) const {
    alignas(64) float patches[Op::kTaps ? kRows * Op::kDepth : 1];
    const float* a[kRows];
    if constexpr (Op::kTaps > 0) gather_block(op_, {batch_, row, count, 0, Op::kDepth}, patches, Op::kDepth);
#pragma GCC unroll 16
    for (int i = 0; i < kRows; ++i) {
      const int own = index_min(i, count - 1);
      a[i] = Op::kTaps ? patches + own * Op::kDepth : op_.a(batch_) + (row + own) * op_.a_stride();
    }
#pragma GCC unroll 1
    for (int column = 0; column < kInWholeTiles; column += kTileColumns) multiply<kTileColumns>(a, row, count, column);
    if constexpr (kInWholeTiles < Op::kColumns) multiply<Op::kColumns - kInWholeTiles>(a, row, count, kInWholeTiles);
  }

 private:
  static constexpr int kTileColumns = AIT_TILE_VECTORS * kVectorLanes, kInWholeTiles = Op::kColumns / kTileColumns * kTileColumns;

  // By itself, so that gcc has every register for it.
  template <int kVectors>
  __attribute__((noinline)) static void multiply_tile(const float* const* rows, const float* b, float* sums) {
    const float* a[kRows];
#pragma GCC unroll 16
    for (int i = 0; i < kRows; ++i) a[i] = rows[i];
    Vector tile[kRows][kVectors] = {};
#pragma GCC unroll 1
    for (int64_t k = 0; k < Op::kDepth; ++k, b += kPanel) {
#pragma GCC unroll 16
      for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) tile[i][v] = multiply_add(a[i][k] - Vector{}, vector_at(b + v * kVectorLanes), tile[i][v]);
      }
    }
#pragma GCC unroll 64
    for (int n = 0; n < kRows * kVectors; ++n) put(sums + n * kVectorLanes, tile[n / kVectors][n % kVectors]);
  }

  template <int kColumns>
  AIT_INLINE void multiply(const float* const (&a)[kRows], int64_t row, int count, int64_t column) const {
    constexpr int kVectors = (kColumns + kVectorLanes - 1) / kVectorLanes;
    alignas(64) float sums[kRows][kVectors * kVectorLanes];
    multiply_tile<kVectors>(a, op_.b(batch_) + (column / kPanel * Op::kDepth * kPanel + column % kPanel), sums[0]);
    for (int i = 0; i < count; ++i) {
      op_.finish(batch_, row + i, column, column + kColumns, sums[i], nullptr);
      op_.prefetch(batch_, row + i + kRows, column, column + kColumns);
    }
  }

  const Op op_;
  const int64_t batch_;
};

template <class Op>
int matmul_with_small_weights(const Context& context, const Op& op) {
  constexpr int kRows = SmallWeights<Op>::kRows, kLeastRows = 24;  // of a task
  const int64_t batches = op.batches(), tiles = ceil_div(op.rows(), kRows);
  const int64_t shares = index_min<int64_t>(op.rows() / kLeastRows, ceil_div<int64_t>(context.threads * 8, index_max<int64_t>(batches, 1)));
  if (batches * shares < context.threads) return matmul(context, op);  // which shares out columns too
  parallel_for(context, batches * shares, [&](int64_t task, float*) {
    const SmallWeights<Op> kernel(op, task / shares);
    const int64_t share = task % shares, end = index_min(tiles * (share + 1) / shares * kRows, op.rows());
    for (int64_t row = tiles * share / shares * kRows; row < end; row += kRows) kernel.compute(row, index_min<int64_t>(kRows, end - row));
  });
  return 0;
}

}  // namespace ait
