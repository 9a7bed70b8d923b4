// A matmul whose own threads fill a ring of shared-memory stages with cp.async. A main loop multiplies them.
//
// With splits, the block has several slices. Each has a ring of its own, and takes steps of the depth in turn.
#pragma once

#include "cuda/epilogue.cuh"
#include "cuda/gather.cuh"
#include "gpu/weights.h"

namespace ait {

template <class Op, int kDown, int kAcross>
struct WarpLayout {
  static constexpr int kWarpsAcross = kAcross, kThreads = kDown * kAcross * 32;  // of one slice
  static constexpr int kWarpRows = Op::kTileRows / kDown, kWarpColumns = Op::kTileColumns / kAcross, kSlabs = kWarpRows / 16;
  static constexpr int kABytes = Op::kTileRows * 128, kStageBytes = kABytes + Op::kTileColumns * 128;
  static constexpr int kRingBytes = Op::kStages * kStageBytes;
  using Sums = float[kSlabs][kWarpColumns / 2];  // a thread's, as epilogue.cuh takes them
};

// Fills a stage from kRows rows in memory. Eight threads share each, so a thread's copies are a fixed distance apart.
template <int kThreads, int kRows, class Op>
class RowCopier {
  using T = typename Op::A;
  using I = typename Op::index;
  static constexpr int kRowsAtOnce = kThreads / 8, kChunk = kPerChunk<T>;

 public:
  AIT_INLINE RowCopier(const T* from, I stride, I rows, I depth)
      : from_(from + (I(own_row()) * stride + I(own_depth()))), stride_(stride), rows_left_(rows - I(own_row())), depth_(depth) {}

  AIT_INLINE void copy(I k, uint32_t tile) const {
    const uint32_t to = swizzled(tile, own_row(), threadIdx.x % 8);
    const bool may_overhang = depth_ % (kStageDepth<Op> * Op::kSplitK);
    const int elements = may_overhang ? int(index_max<I>(index_min<I>(depth_ - k - I(own_depth()), kChunk), 0)) : kChunk;
#pragma unroll
    for (int row = 0; row < kRows; row += kRowsAtOnce) {
      const T* from = from_ + k + int64_t(row) * stride_;
      if (depth_ % kChunk) copy_async(to + row * 128, from, row < rows_left_ ? elements * sizeof(T) : 0);
      else copy_async_if(row < rows_left_ && elements, to + row * 128, from);
    }
  }

 private:
  static_assert(kRows % kRowsAtOnce == 0);
  static AIT_INLINE unsigned own_row() { return threadIdx.x % kThreads / 8; }
  static AIT_INLINE unsigned own_depth() { return threadIdx.x % 8 * kChunk; }

  const T* from_;
  const I stride_, rows_left_, depth_;
};

// Fills a stage from quantised weights, which pass through registers to be widened. It loads one step ahead.
template <int kThreads, class Op>
class CodeWidener {
  using index = typename Op::index;
  using Weights = typename Op::Weights;
  static constexpr int kStep = kStageDepth<Op>, kChunk = kPerChunk<typename Op::A>;
  static constexpr int kPerLoad = 128 / Weights::kBits, kLoadsInRow = kStep / kPerLoad;
  static constexpr int kRowsAtOnce = kThreads / kLoadsInRow, kPasses = (Op::kTileColumns + kRowsAtOnce - 1) / kRowsAtOnce;
  static constexpr int kPrefetchedDepth = 512;
  static_assert(Op::kSplitK == 1);

 public:
  AIT_INLINE CodeWidener(const Op& op, index first_column) : depth_(op.depth()) {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const int row = row_of(pass), permuted = row / 32 * 32 + row % 8 / 2 * 8 + row % 32 / 8 * 2 + row % 2;  // see epilogue.cuh
      columns_[pass] = op.column(index_min<index>(first_column + permuted, op.columns() - 1));
    }
    load(0);
    for (int k = kStep; k < kPrefetchedDepth; k += kStep) prefetch_codes(k);
  }

  // Steps come in order.
  AIT_INLINE void copy(index k, uint32_t tile) {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      if (!exists(pass)) break;
#pragma unroll
      for (int part = 0; part < kPerLoad / kChunk; ++part)
        store_shared(swizzled(tile, row_of(pass), own_depth() / kChunk + part), runs_[pass].template widened<typename Op::A>(part));
    }
    load(k + kStep), prefetch_codes(k + kPrefetchedDepth);
  }

 private:
  static AIT_INLINE int row_of(int pass) { return threadIdx.x / kLoadsInRow + pass * kRowsAtOnce; }
  static AIT_INLINE int own_depth() { return threadIdx.x % kLoadsInRow * kPerLoad; }
  static AIT_INLINE bool exists(int pass) { return Op::kTileColumns % kRowsAtOnce == 0 || row_of(pass) < Op::kTileColumns; }

  AIT_INLINE void load(index k) {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) runs_[pass].load(columns_[pass], k + own_depth(), exists(pass) && k + own_depth() < depth_);
  }

  AIT_INLINE void prefetch_codes(index k) const {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      if (Op::kTileRows < 128 && k < depth_ && !own_depth()) prefetch_line(columns_[pass].data + k * Weights::kBits / 8);
    }
  }

  const index depth_;
  Column<Weights> columns_[kPasses];
  WeightRun<Weights> runs_[kPasses];
};

template <int kThreads, class Op>
AIT_INLINE auto copier_of_b(const Op& op, const Tile<Op>& tile) {
  if constexpr (kWidensCodes<Op>) {
    return CodeWidener<kThreads, Op>(op, tile.column);
  } else {
    return RowCopier<kThreads, Op::kTileColumns, Op>(
        op.b(tile.batch) + tile.column * op.b_stride(), op.b_stride(), ceil_div(op.columns(), 32) * 32 - tile.column, op.b_stride());
  }
}

// The first slice gets the sums of all. They pass through the rings, in a fixed order.
template <class Op, class Loop>
AIT_INLINE void add_slices(typename Loop::Sums& sums, int slice) {
  constexpr int kCount = Loop::kWarpColumns / 2;
  const auto slot = [](int slice, int slab, int i) -> float& {
    float* const ring = reinterpret_cast<float*>(shared_memory_pointer() + slice * Loop::kRingBytes);
    return ring[(slab * kCount + i) * Loop::kThreads + threadIdx.x % Loop::kThreads];
  };
  static_assert(Op::kTileRows * Op::kTileColumns * sizeof(float) <= Loop::kRingBytes);
  __syncthreads();
  if (slice > 0) {
#pragma unroll
    for (int i = 0; i < Loop::kSlabs * kCount; ++i) slot(slice, i / kCount, i % kCount) = sums[i / kCount][i % kCount];
  }
  __syncthreads();
  if (slice > 0) return;
#pragma unroll
  for (int other = 1; other < Op::kSplitK; ++other) {
#pragma unroll
    for (int i = 0; i < Loop::kSlabs * kCount; ++i) sums[i / kCount][i % kCount] += slot(other, i / kCount, i % kCount);
  }
}

template <class Op, class Loop>
__global__ __launch_bounds__(Loop::kThreads * Op::kSplitK) void matmul_in_stages_kernel(const Op op) {
  using index = typename Op::index;
  let_next_kernel_start();
  prefetch_weights_ahead<Loop::kThreads * Op::kSplitK>(op);

  const Tile<Op> tile = Tile<Op>::at(op, blockIdx.x);
  const int slice = Op::kSplitK > 1 ? threadIdx.x / Loop::kThreads : 0;
  const uint32_t ring = shared_memory() + slice * Loop::kRingBytes;
  const index steps = ceil_div(op.depth(), kStageDepth<Op> * Op::kSplitK);
  const PatchGatherer<Op, Loop::kThreads> patches(op, tile.batch, tile.row);
  const RowCopier<Loop::kThreads, Op::kTileRows, Op> a(
      op.a(tile.batch) + tile.row * op.a_stride(), op.a_stride(), op.rows() - tile.row, op.depth());
  auto b = copier_of_b<Loop::kThreads>(op, tile);
  const auto fill = [&](index step, uint32_t stage) {
    if (step < steps) {
      const index k = (step * Op::kSplitK + slice) * kStageDepth<Op>;
      if constexpr (Op::kTaps > 0) patches.copy(k, stage);
      else a.copy(k, stage);
      b.copy(k, stage + Loop::kABytes);
    }
    commit_copies();
  };

  wait_for_earlier_kernels();
#pragma unroll
  for (int stage = 0; stage < Op::kStages - 1; ++stage) fill(stage, ring + stage * Loop::kStageBytes);

  const int warp = threadIdx.x % Loop::kThreads / 32;
  const int row = warp / Loop::kWarpsAcross * Loop::kWarpRows, column = warp % Loop::kWarpsAcross * Loop::kWarpColumns;
  using Ending = Epilogue<Op, Loop::kSlabs, 16, Loop::kWarpColumns>;
  typename Loop::Sums sums = {};
  const auto multiply = [&] {
    Loop::multiply(sums, ring, steps, row, column, fill);
    if constexpr (Op::kSplitK > 1) add_slices<Op, Loop>(sums, slice);
  };
  if constexpr (Loop::kHasSpareRegisters) {  // for the epilogue's operands
    Ending epilogue(op, tile.batch, tile.row + row, tile.column + column);
    multiply();
    if (slice == 0) epilogue.finish(sums);
  } else {
    multiply();
    if (slice == 0) Ending(op, tile.batch, tile.row + row, tile.column + column).finish(sums);
  }
}

template <class Loop, class Op>
int matmul_in_stages(const Context& context, const Op& op) {
  const Grid grid{Tile<Op>::count(op), Loop::kThreads * Op::kSplitK, Loop::kRingBytes * Op::kSplitK};
  return launch(context, grid, matmul_in_stages_kernel<Op, Loop>, op);
}

}  // namespace ait
