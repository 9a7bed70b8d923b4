// Matmul and convolution on the matrix cores. B is packed as [columns][depth].
//
// Four waves share a tile, two by two. While they multiply one step from one half of LDS, the next is on its way
// through registers to the other half, so a step needs one barrier.
#pragma once

#include "gpu/tiles.h"
#include "gpu/weights.h"
#include "rocm/mfma.h"

namespace ait {

constexpr int kMfmaThreads = 256;

// One step of an operand. The fifth chunk of a row is a gap that puts eight rows in different banks.
template <int kRows>
struct MfmaStage {
  using Shared = Chunk[kRows][5];
  static constexpr int kPasses = (kRows + 63) / 64;
  Chunk chunks[kPasses];

  static AIT_INLINE int row_of(int pass) { return threadIdx.x / 4 + 64 * pass; }

  template <class T, class I>
  AIT_INLINE void load(const T* from, I stride, I rows, I k, I depth) {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const bool exists = row_of(pass) < index_min<I>(rows, kRows);
      chunks[pass] = exists ? load_chunk(from + row_of(pass) * stride, k, depth) : Chunk{};
    }
  }

  template <class T, class I>
  AIT_INLINE void gather(const T* image, const Place<I>* corners, const Place<I>& tap) {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      chunks[pass] = Chunk{};
      if (is_inside(corners[pass], tap))
        chunks[pass] = *reinterpret_cast<const Chunk*>(image + (corners[pass].offset + tap.offset));
    }
  }

  template <class Op, class I>
  AIT_INLINE void widen_codes(const Op& op, I first_column, I k) {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      chunks[pass] = Chunk{};
      if (row_of(pass) >= kRows || first_column + row_of(pass) >= op.columns() || k >= op.depth()) continue;
      WeightRun<typename Op::Weights, 8> run;
      run.load(op.column(first_column + row_of(pass)), k / 8 * 8, true);
      if (sizeof(typename Op::A) == 2 || k % 8 == 0) chunks[pass] = run.template widened<typename Op::A>(0);
      else chunks[pass] = run.template widened<float>(1);
    }
  }

  AIT_INLINE void store(Shared& to, bool interleaves) const {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      if (row_of(pass) < kRows) to[interleaves ? interleaved(row_of(pass)) : row_of(pass)][threadIdx.x % 4] = chunks[pass];
    }
  }
};

// B is the instruction's first operand, which gives a lane neighbouring columns of one row.
template <class Op>
__global__ __launch_bounds__(kMfmaThreads) void matmul_mfma_kernel(const Op op) {
  using index = typename Op::index;
  using T = typename Op::A;
  using AStage = MfmaStage<Op::kTileRows>;
  using BStage = MfmaStage<Op::kTileColumns>;
  constexpr int kDown = Op::kTileRows / 32, kAcross = Op::kTileColumns / 32;  // a wave's 16 by 16 tiles
  __shared__ typename AStage::Shared a_tiles[2];
  __shared__ typename BStage::Shared b_tiles[2];
  static_assert(sizeof a_tiles + sizeof b_tiles <= AIT_SHARED_BYTES);

  const Tile<Op> tile = Tile<Op>::at(op, blockIdx.x);
  [[maybe_unused]] Place<index> corners[AStage::kPasses];
  if constexpr (Op::kTaps > 0) {
#pragma unroll
    for (int pass = 0; pass < AStage::kPasses; ++pass)
      corners[pass] = corner_of_row(op, index(tile.row + AStage::row_of(pass)));
  }
  AStage a;
  BStage b;
  const auto load = [&](index step) {
    const index k = step + threadIdx.x % 4 * kPerChunk<T>;
    const T* rows = op.a(tile.batch);
    if constexpr (Op::kTaps > 0) a.gather(rows, corners, tap_at_depth(op, k));
    else a.load(rows + tile.row * op.a_stride(), op.a_stride(), op.rows() - tile.row, k, op.depth());
    if constexpr (kWidensCodes<Op>) b.widen_codes(op, tile.column, k);
    else b.load(op.b(tile.batch) + tile.column * op.b_stride(), op.b_stride(), op.columns() - tile.column, k, op.b_stride());
  };

  const int wave = threadIdx.x / kWave, line = threadIdx.x % 16, quarter = threadIdx.x / 16 % 4;
  const int wave_row = wave / 2 * kDown * 16, wave_column = wave % 2 * kAcross * 16;
  Sums sums[kDown][kAcross] = {};
  load(0);
  int half = 0;
  for (index step = 0; step < op.depth(); step += kPerStep<T>, half ^= 1) {
    a.store(a_tiles[half], false);
    b.store(b_tiles[half], true);
    __syncthreads();
    load(step + kPerStep<T>);
#pragma unroll
    for (int down = 0; down < kDown; ++down) {
      const Chunk rows = a_tiles[half][wave_row + down * 16 + line][quarter];
#pragma unroll
      for (int across = 0; across < kAcross; ++across)
        mfma(T(), sums[down][across], b_tiles[half][wave_column + across * 16 + line][quarter], rows);
    }
  }

#pragma unroll
  for (int down = 0; down < kDown; ++down) {
#pragma unroll
    for (int across = 0; across < kAcross; across += 2) {
      const index row = tile.row + wave_row + down * 16 + line;
      const index column = tile.column + wave_column + across * 16 + quarter * 8;
      float values[8];
#pragma unroll
      for (int i = 0; i < 8; ++i) values[i] = sums[down][across + i / 4][i % 4];
      Run<Op, 8> run;
      Partials<Op, 1, 8, 0b110000> partials(op);
      run.load(op, tile.batch, row, column);
      run.finish(op, tile.batch, row, column, values, partials.line(0));
      partials.store(tile.batch, row, 0, column);
    }
  }
}

template <class Op>
int matmul_mfma(const Context& context, const Op& op) {
  return launch(context, {Tile<Op>::count(op), kMfmaThreads}, matmul_mfma_kernel<Op>, op);
}

}  // namespace ait
