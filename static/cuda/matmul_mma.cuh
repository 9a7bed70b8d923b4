// Half-precision matmul with mma.sync, fed by a ring of shared-memory stages that cp.async fills.
#pragma once

#include "cuda/epilogue.cuh"
#include "cuda/gather.cuh"

namespace ait {

template <class Op>
struct MmaShape {
  static constexpr int kStep = 64;  // a row of a stage is 128 bytes
  static constexpr int kWarpsAcross = Op::kTileColumns > 32 ? 2 : 1, kThreads = 2 * kWarpsAcross * 32;
  static constexpr int kWarpRows = Op::kTileRows / 2, kWarpColumns = Op::kTileColumns / kWarpsAcross;
  static constexpr int kABytes = Op::kTileRows * 128, kStageBytes = kABytes + Op::kTileColumns * 128;
};

template <class Op, class Shape = MmaShape<Op>>
__global__ __launch_bounds__(Shape::kThreads) void matmul_mma_kernel(const Op op) {
  using index = typename Op::index;
  constexpr int kSlabs = Shape::kWarpRows / 16;
  extern __shared__ __align__(128) char shared[];
  const uint32_t ring = __cvta_generic_to_shared(shared);
  let_next_kernel_start();

  const Tile<Op> tile = Tile<Op>::at(op, blockIdx.x);
  const auto* a = op.a(tile.batch) + tile.row * op.a_stride();
  const auto* b = op.b(tile.batch) + tile.column * op.b_stride();
  const index steps = ceil_div(op.depth(), Shape::kStep), packed_columns = ceil_div(op.columns(), 32) * 32;
  const PatchGatherer<Op, Shape::kThreads> patches(op, tile.batch, tile.row);
  const auto fill = [&](index step, int stage) {
    if (step < steps) {
      const uint32_t to = ring + stage * Shape::kStageBytes;
      const index k = step * Shape::kStep;
      if constexpr (Op::kTaps > 0) {
        patches.copy(k, to);
      } else {
        copy_tile<Shape::kThreads, Op::kTileRows, 8>(a + k, op.a_stride(), op.rows() - tile.row, op.depth() - k,
                                                     [&](int row, int chunk) { return swizzled(to, row, chunk); });
      }
      copy_tile<Shape::kThreads, Op::kTileColumns, 8>(
          b + k, op.b_stride(), packed_columns - tile.column, op.b_stride() - k,
          [&](int row, int chunk) { return swizzled(to + Shape::kABytes, row, chunk); });
    }
    commit_copies();
  };

  wait_for_earlier_kernels();
#pragma unroll
  for (int stage = 0; stage < Op::kStages - 1; ++stage) fill(stage, stage);

  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const int warp_row = warp / Shape::kWarpsAcross * Shape::kWarpRows,
            warp_column = warp % Shape::kWarpsAcross * Shape::kWarpColumns;
  Epilogue<Op, kSlabs, 16, Shape::kWarpColumns> epilogue(op, tile.batch, tile.row + warp_row,
                                                         tile.column + warp_column);
  float sums[kSlabs][Shape::kWarpColumns / 2] = {};

  int stage = 0;
  for (index step = 0; step < steps; ++step, stage = stage + 1 == Op::kStages ? 0 : stage + 1) {
    wait_for_copies<Op::kStages - 2>();
    __syncthreads();
    fill(step + Op::kStages - 1, stage ? stage - 1 : Op::kStages - 1);
    const uint32_t a_tile = ring + stage * Shape::kStageBytes, b_tile = a_tile + Shape::kABytes;
#pragma unroll
    for (int part = 0; part < Shape::kStep / 16; ++part) {
      uint32_t a_parts[kSlabs][4];
#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab) {
        load_matrices(a_parts[slab], swizzled(a_tile, warp_row + slab * 16 + lane % 16, part * 2 + lane / 16));
      }
#pragma unroll
      for (int column = 0; column < Shape::kWarpColumns; column += 16) {
        uint32_t b_part[4];
        load_matrices(b_part,
                      swizzled(b_tile, warp_column + column + lane / 16 * 8 + lane % 8, part * 2 + lane / 8 % 2));
#pragma unroll
        for (int slab = 0; slab < kSlabs; ++slab)
          mma_pair<typename Op::B>(sums[slab] + column / 2, a_parts[slab], b_part);
      }
    }
  }
  epilogue.finish(sums);
}

template <class Op>
int matmul_mma(const Context& context, const Op& op) {
  const Grid grid{Tile<Op>::count(op), MmaShape<Op>::kThreads, Op::kStages * MmaShape<Op>::kStageBytes};
  return launch(context, grid, matmul_mma_kernel<Op>, op);
}

}  // namespace ait
