// CUTLASS's main loop for sm_80, with our epilogue.
#pragma once

#include <cutlass/gemm/threadblock/default_mma.h>

#include "cuda/cutlass.cuh"

namespace ait {

template <class Op>
struct CutlassMma {
  static constexpr int kStep = 64;
  static constexpr int kWarpRows = Op::kTileRows > 64 ? 64 : 32, kWarpColumns = Op::kTileColumns > 64 ? 64 : 32;
  template <int... kSizes>
  using Shape = cutlass::gemm::GemmShape<kSizes...>;
  using Loop = typename cutlass::gemm::threadblock::DefaultMma<
      CutlassElement<Op>, cutlass::layout::RowMajor, 8, CutlassElement<Op>, cutlass::layout::ColumnMajor, 8, float,
      cutlass::layout::RowMajor, cutlass::arch::OpClassTensorOp, cutlass::arch::Sm80,
      Shape<Op::kTileRows, Op::kTileColumns, kStep>, Shape<kWarpRows, kWarpColumns, kStep>, Shape<16, 8, 16>, Op::kStages,
      cutlass::arch::OpMultiplyAdd>::ThreadblockMma;
  static constexpr int kThreads = Loop::WarpCount::kCount * 32;
};

template <class Op, class Mma = CutlassMma<Op>>
__global__ __launch_bounds__(Mma::kThreads) void matmul_cutlass_mma_kernel(const Op op) {
  using Loop = typename Mma::Loop;
  extern __shared__ __align__(128) char shared[];
  let_next_kernel_start();
  const Tile<Op> tile = Tile<Op>::at(op, blockIdx.x);
  const int depth = op.depth(), packed_columns = ceil_div(op.columns(), 32) * 32;
  typename Loop::IteratorA a({cutlass::layout::RowMajor(op.a_stride())}, for_cutlass<Op>(op.a(tile.batch)),
                             {int(op.rows()), depth}, threadIdx.x, {int(tile.row), 0});
  typename Loop::IteratorB b({cutlass::layout::ColumnMajor(op.b_stride())}, for_cutlass<Op>(op.b(tile.batch)),
                             {depth, packed_columns}, threadIdx.x, {0, int(tile.column)});
  const int warp = __shfl_sync(kWholeWarp, threadIdx.x / 32, 0);
  typename Loop::FragmentC products;
  products.clear();
  wait_for_earlier_kernels();
  Loop(*reinterpret_cast<typename Loop::SharedStorage*>(shared), threadIdx.x, warp, threadIdx.x % 32)(
      ceil_div(depth, Mma::kStep), products, a, b, products);

  // CUTLASS numbers its warps, and a warp's 16 by 8 tiles, down the rows first.
  constexpr int kSlabs = Mma::kWarpRows / 16;
  float sums[kSlabs][Mma::kWarpColumns / 2];
#pragma unroll
  for (int i = 0; i < kSlabs * Mma::kWarpColumns / 2; ++i) sums[i / 4 % kSlabs][i / 4 / kSlabs * 4 + i % 4] = products[i];
  const int row = warp % Loop::WarpCount::kM * Mma::kWarpRows, column = warp / Loop::WarpCount::kM * Mma::kWarpColumns;
  Epilogue<Op, kSlabs, 16, Mma::kWarpColumns>(op, tile.batch, tile.row + row, tile.column + column).finish(sums);
}

template <class Op>
int matmul_cutlass_mma(const Context& context, const Op& op) {
  const Grid grid{Tile<Op>::count(op), CutlassMma<Op>::kThreads, sizeof(typename CutlassMma<Op>::Loop::SharedStorage)};
  return launch(context, grid, matmul_cutlass_mma_kernel<Op>, op);
}

}  // namespace ait
