// CUTLASS's persistent ping-pong kernel for sm_90, with our epilogue. It takes one pair of matrices, and no batch.
#pragma once

#include <cutlass/cutlass.h>

#include <cutlass/epilogue/collective/collective_epilogue.hpp>
#include <cutlass/epilogue/thread/linear_combination.h>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

#include "cuda/cutlass.cuh"

namespace ait {

// It has the types of CUTLASS's plainest epilogue, and none of its work.
template <class Op, class Stride = cutlass::gemm::TagToStrideC_t<cutlass::layout::RowMajor>>
struct CutlassEpilogue : cutlass::epilogue::collective::DefaultEpilogue<
                             float, Stride, Stride, cutlass::epilogue::thread::LinearCombination<float, 1>,
                             cutlass::gemm::EpilogueDefault> {
  using Arguments = Op;
  using Params = Op;
  const Op& op;

  CUTLASS_HOST_DEVICE CutlassEpilogue(const Op& given) : CutlassEpilogue::DefaultEpilogue({}), op(given) {}

  template <class Problem>
  static Op to_underlying_arguments(const Problem&, const Op& given, void*) { return given; }

  template <class... Anything>
  static size_t get_workspace_size(const Anything&...) { return 0; }

  CUTLASS_DEVICE bool is_source_needed() const { return false; }

  template <class Problem, class Shape, class Place, class Products, class... Rest>
  CUTLASS_DEVICE void operator()(Problem, Shape, Place tile, const Products& products, const Rest&...) const {
    constexpr int kSlabs = Op::kTileRows / 64, kCount = Op::kTileColumns / 2;
    float sums[kSlabs][kCount];
#pragma unroll
    for (int i = 0; i < kSlabs * kCount; ++i) sums[i / kCount][i % kCount] = products(i);
    const int row = cute::get<0>(tile) * Op::kTileRows + threadIdx.x / 32 % 4 * 16;
    Epilogue<Op, kSlabs, 64, Op::kTileColumns>(op, 0, row, cute::get<1>(tile) * Op::kTileColumns).finish(sums);
  }
};

template <class Op>
using CutlassKernel = cutlass::gemm::kernel::GemmUniversal<
    cute::Shape<int, int, int, int>,
    typename cutlass::gemm::collective::CollectiveBuilder<
        cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, CutlassElement<Op>, cutlass::layout::RowMajor, 8,
        CutlassElement<Op>, cutlass::layout::ColumnMajor, 8, float,
        cute::Shape<cute::Int<Op::kTileRows>, cute::Int<Op::kTileColumns>, cute::_64>,
        cute::Shape<cute::Int<Op::kCluster>, cute::_1, cute::_1>, cutlass::gemm::collective::StageCount<Op::kStages>,
        cutlass::gemm::KernelTmaWarpSpecializedPingpong>::CollectiveOp,
    cutlass::epilogue::collective::detail::Sm90TmaWarpSpecializedAdapter<CutlassEpilogue<Op>>>;

template <class Kernel>
__global__ __launch_bounds__(Kernel::MaxThreadsPerBlock, 1) void matmul_cutlass_wgmma_kernel(
    const __grid_constant__ typename Kernel::Params parameters) {
  extern __shared__ __align__(1024) char shared[];
  let_next_kernel_start();
  wait_for_earlier_kernels();
  Kernel()(parameters, shared);
}

template <class Op>
int matmul_cutlass_wgmma(const Context& context, const Op& op) {
  using Kernel = CutlassKernel<Op>;
  if (Tile<Op>::count(op) == 0) return cudaSuccess;
  typename Kernel::Arguments arguments{
      cutlass::gemm::GemmUniversalMode::kGemm,
      {int(op.rows()), int(ceil_div(op.columns(), 32) * 32), int(op.depth()), 1},
      {for_cutlass<Op>(op.a(0)), {op.a_stride(), {}, 0}, for_cutlass<Op>(op.b(0)), {op.b_stride(), {}, 0}},
      op};
  arguments.hw_info.sm_count = context.multiprocessors;
  // In this order, the grid has only one axis.
  arguments.scheduler.raster_order = decltype(arguments.scheduler.raster_order)::AlongM;
  const typename Kernel::Params parameters = Kernel::to_underlying_arguments(arguments, nullptr);
  const dim3 blocks = Kernel::get_grid_shape(parameters);
  if (blocks.y * blocks.z != 1) return cudaErrorInvalidConfiguration;
  const Grid grid{blocks.x, Kernel::MaxThreadsPerBlock, Kernel::SharedStorageSize, Op::kCluster};
  return launch(context, grid, matmul_cutlass_wgmma_kernel<Kernel>, parameters);
}

}  // namespace ait
