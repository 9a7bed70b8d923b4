// Exact float32 matmul on the ordinary cores. B is packed as [columns][depth].
#pragma once

#include "gpu/tiles.h"
#include "gpu/weights.h"

namespace ait {

constexpr int kFloatStep = 16, kFloatThreads = 256;

// One step of an operand on its way from memory, through registers, to shared memory as [depth][rows].
template <int kRows>
struct FloatStage {
  using Shared = float[kFloatStep][kRows + 2];
  float values[kRows / 16];

  template <class I>
  AIT_INLINE void load(const float* from, I stride, I rows, I depth) {
#pragma unroll
    for (int i = 0; i < kRows / 16; ++i) {
      const int row = threadIdx.x / kFloatStep + 16 * i, k = threadIdx.x % kFloatStep;
      values[i] = row < rows && k < depth ? from[row * stride + k] : 0.f;
    }
  }

  template <class Op, class I>
  AIT_INLINE void gather(const Op& op, const float* image, const Place<I>* corners, I k) {
    const Place<I> tap = tap_at_depth(op, I(k + threadIdx.x % kFloatStep));
#pragma unroll
    for (int i = 0; i < kRows / 16; ++i)
      values[i] = is_inside(corners[i], tap) ? image[corners[i].offset + tap.offset] : 0.f;
  }

  template <class Op, class I>
  AIT_INLINE void widen_codes(const Op& op, I first_column, I first_k) {
#pragma unroll
    for (int i = 0; i < kRows / 16; ++i) {
      const I column = first_column + threadIdx.x / kFloatStep + 16 * i, k = first_k + threadIdx.x % kFloatStep;
      values[i] = column < op.columns() && k < op.depth() ? weight_at(op.column(column), k) : 0.f;
    }
  }

  AIT_INLINE void store(Shared& to) const {
#pragma unroll
    for (int i = 0; i < kRows / 16; ++i) to[threadIdx.x % kFloatStep][threadIdx.x / kFloatStep + 16 * i] = values[i];
  }
};

// A thread has pairs of rows and pairs of columns, 32 apart.
template <class Op>
__global__ __launch_bounds__(kFloatThreads) void matmul_float_kernel(const Op op) {
  using index = typename Op::index;
  constexpr int kRows = Op::kTileRows / 16, kPairs = Op::kTileColumns / 32;
  __shared__ __align__(8) typename FloatStage<Op::kTileRows>::Shared a_tile;
  __shared__ __align__(8) typename FloatStage<Op::kTileColumns>::Shared b_tile;
  let_next_kernel_start();

  const Tile<Op> tile = Tile<Op>::at(op, blockIdx.x);
  const auto row_of = [](int i) -> int { return i / 2 * 32 + threadIdx.x / 16 * 2 + i % 2; };
  const auto column_of = [](int pair) -> int { return pair * 32 + threadIdx.x % 16 * 2; };
  FloatStage<Op::kTileRows> a;
  FloatStage<Op::kTileColumns> b;
  [[maybe_unused]] Place<index> corners[kRows];
  if constexpr (Op::kTaps > 0) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) corners[i] = corner_of_row(op, index(tile.row + threadIdx.x / kFloatStep + 16 * i));
  }
  const auto load = [&](index k) {
    const float* rows = op.a(tile.batch);
    if constexpr (Op::kTaps > 0) a.gather(op, rows, corners, k);
    else a.load(rows + tile.row * op.a_stride() + k, op.a_stride(), op.rows() - tile.row, op.depth() - k);
    if constexpr (kWidensCodes<Op>) b.widen_codes(op, tile.column, k);
    else b.load(op.b(tile.batch) + tile.column * op.b_stride() + k, op.b_stride(), op.columns() - tile.column, op.depth() - k);
  };

  wait_for_earlier_kernels();
  load(0);
  float sums[kRows][kPairs][2] = {};
  for (index k = 0; k < op.depth(); k += kFloatStep) {
    a.store(a_tile);
    b.store(b_tile);
    __syncthreads();
    load(k + kFloatStep);
#pragma unroll
    for (int step = 0; step < kFloatStep; ++step) {
#pragma unroll
      for (int pair = 0; pair < kPairs; ++pair) {
        const float2 right = *reinterpret_cast<const float2*>(&b_tile[step][column_of(pair)]);
#pragma unroll
        for (int i = 0; i < kRows; ++i) {
          sums[i][pair][0] += a_tile[step][row_of(i)] * right.x;
          sums[i][pair][1] += a_tile[step][row_of(i)] * right.y;
        }
      }
    }
    __syncthreads();
  }

#pragma unroll
  for (int i = 0; i < kRows; i += 2) {
    const index row = tile.row + row_of(i);
#pragma unroll
    for (int pair = 0; pair < kPairs; ++pair) {
      const index column = tile.column + column_of(pair);
      Run<Op, 2> runs[2];
      Partials<Op, 2, 2, 0b1111> partials(op);
      runs[0].load(op, tile.batch, row, column);
      runs[1].load(op, tile.batch, row + 1, column);
      runs[0].finish(op, tile.batch, row, column, sums[i][pair], partials.line(0));
      runs[1].finish(op, tile.batch, row + 1, column, sums[i + 1][pair], partials.line(1));
      partials.store(tile.batch, row, 1, column);
    }
  }
}

template <class Op>
int matmul_float(const Context& context, const Op& op) {
  return launch(context, {Tile<Op>::count(op), kFloatThreads}, matmul_float_kernel<Op>, op);
}

}  // namespace ait
