// Matmul of halves, or of pairs of codes, with mma.sync, fed by a ring of shared-memory stages that cp.async fills.
#pragma once

#include "cuda/epilogue.cuh"
#include "cuda/gather.cuh"
#include "gpu/weights.h"

namespace ait {

// A warp has at most 64 by 64 of the tile.
template <class Op>
struct MmaShape {
  static constexpr int kStep = 64, kParts = kStep / 16;  // a row of a stage is 128 bytes
  static constexpr int kWarpsDown = Op::kTileRows > 128 ? 4 : 2;
  static constexpr int kWarpsAcross = Op::kTileColumns > 128 ? 4 : Op::kTileColumns > 32 ? 2 : 1;
  static constexpr int kThreads = kWarpsDown * kWarpsAcross * 32;
  static constexpr int kWarpRows = Op::kTileRows / kWarpsDown, kWarpColumns = Op::kTileColumns / kWarpsAcross;
  static constexpr int kABytes = Op::kTileRows * 128, kStageBytes = kABytes + Op::kTileColumns * 128;
};

// Fills a stage from kRows rows in memory. Eight threads share each, so a thread's copies are a fixed distance apart.
template <int kThreads, int kRows, class T, class I>
class RowCopier {
  static constexpr int kRowsAtOnce = kThreads / 8;

 public:
  AIT_INLINE RowCopier(const T* from, I stride, I rows, I depth)
      : from_(from + (I(threadIdx.x / 8) * stride + I(threadIdx.x % 8 * 8))),
        stride_(stride), rows_left_(rows - I(threadIdx.x / 8)), depth_(depth) {}

  AIT_INLINE void copy(I k, uint32_t tile) const {
    const uint32_t to = swizzled(tile, threadIdx.x / 8, threadIdx.x % 8);
    const int elements = depth_ % 64 ? int(index_max<I>(index_min<I>(depth_ - k - I(threadIdx.x % 8 * 8), 8), 0)) : 8;
#pragma unroll
    for (int row = 0; row < kRows; row += kRowsAtOnce) {
      const T* from = from_ + k + int64_t(row) * stride_;
      if (depth_ % 8) copy_async(to + row * 128, from, row < rows_left_ ? elements : 0);
      else copy_async_if(row < rows_left_ && elements, to + row * 128, from);
    }
  }

 private:
  const T* from_;
  const I stride_, rows_left_, depth_;
};

// Fills a stage from quantised weights, which pass through registers to be widened. It loads one step ahead.
template <int kThreads, class Op>
class CodeWidener {
  using index = typename Op::index;
  using Weights = typename Op::Weights;
  static constexpr int kPerLoad = 128 / Weights::kBits, kLoadsInRow = 64 / kPerLoad;
  static constexpr int kRowsAtOnce = kThreads / kLoadsInRow, kPasses = (Op::kTileColumns + kRowsAtOnce - 1) / kRowsAtOnce;
  static constexpr int kPrefetchedDepth = 512;

 public:
  AIT_INLINE CodeWidener(const Op& op, index first_column) : depth_(op.depth()) {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const int row = row_of(pass), permuted = row / 32 * 32 + row % 8 / 2 * 8 + row % 32 / 8 * 2 + row % 2;  // see epilogue.cuh
      columns_[pass] = op.column(index_min<index>(first_column + permuted, op.columns() - 1));
    }
    load(0);
    for (int k = 64; k < kPrefetchedDepth; k += 64) prefetch_codes(k);
  }

  // Steps come in order.
  AIT_INLINE void copy(index k, uint32_t tile) {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      if (!exists(pass)) break;
#pragma unroll
      for (int part = 0; part < kPerLoad / 8; ++part)
        store_shared(swizzled(tile, row_of(pass), own_depth() / 8 + part), runs_[pass].template widened<typename Op::A>(part));
    }
    load(k + 64), prefetch_codes(k + kPrefetchedDepth);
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
    return RowCopier<kThreads, Op::kTileColumns, typename Op::B, typename Op::index>(
        op.b(tile.batch) + tile.column * op.b_stride(), op.b_stride(), ceil_div(op.columns(), 32) * 32 - tile.column, op.b_stride());
  }
}

// A warp's operands for 16 of the depth.
template <class Shape>
struct Fragments {
  uint32_t a[Shape::kWarpRows / 16][4], b[Shape::kWarpColumns / 16][4];

  AIT_INLINE void load(uint32_t stage, int part, int row, int column) {
    const int lane = threadIdx.x % 32;
    const uint32_t a_first = swizzled(stage, row + lane % 16, part * 2 + lane / 16);
    const uint32_t b_first = swizzled(stage + Shape::kABytes, column + lane / 16 * 8 + lane % 8, part * 2 + lane / 8 % 2);
#pragma unroll
    for (int i = 0; i < Shape::kWarpRows / 16; ++i) load_matrices(a[i], a_first + i * 16 * 128);
#pragma unroll
    for (int i = 0; i < Shape::kWarpColumns / 16; ++i) load_matrices(b[i], b_first + i * 16 * 128);
  }
};

// Each part's fragments are loaded while the last one's are multiplied, across a step's barrier too.
template <class Op, class Shape, class Fill>
AIT_INLINE void multiply_stages(float (&sums)[Shape::kWarpRows / 16][Shape::kWarpColumns / 2], typename Op::index steps,
                                int row, int column, const Fill& fill) {
  const uint32_t ring = shared_memory(), last = ring + (Op::kStages - 1) * Shape::kStageBytes;
  uint32_t reading = ring, emptied = last;
  Fragments<Shape> fragments[2];
  wait_for_copies<Op::kStages - 2>();
  __syncthreads();
  fragments[0].load(reading, 0, row, column);
#pragma unroll 1
  for (typename Op::index step = 0; step < steps; ++step) {
#pragma unroll
    for (int part = 0; part < Shape::kParts; ++part) {
      if (part == Shape::kParts - 1) {
        wait_for_copies<Op::kStages - 2>();
        __syncthreads();
        emptied = reading, reading = reading == last ? ring : reading + Shape::kStageBytes;
      }
      fragments[(part + 1) % 2].load(reading, (part + 1) % Shape::kParts, row, column);
      if (part == 0) fill(step + Op::kStages - 1, emptied);
#pragma unroll
      for (int across = 0; across < Shape::kWarpColumns / 16; ++across) {
#pragma unroll
        for (int slab = 0; slab < Shape::kWarpRows / 16; ++slab)
          mma_pair<typename Op::A>(sums[slab] + across * 8, fragments[part % 2].a[slab], fragments[part % 2].b[across]);
      }
    }
  }
  if constexpr (std::is_same_v<typename Op::A, i8x2>) {
#pragma unroll
    for (auto& slab : sums) {
#pragma unroll
      for (float& sum : slab) sum = bit_cast<int32_t>(sum);
    }
  }
}

template <class Op, class Shape = MmaShape<Op>>
__global__ __launch_bounds__(Shape::kThreads) void matmul_mma_kernel(const Op op) {
  using index = typename Op::index;
  constexpr int kSlabs = Shape::kWarpRows / 16;
  let_next_kernel_start();

  const Tile<Op> tile = Tile<Op>::at(op, blockIdx.x);
  const index steps = ceil_div(op.depth(), Shape::kStep);
  const PatchGatherer<Op, Shape::kThreads> patches(op, tile.batch, tile.row);
  const RowCopier<Shape::kThreads, Op::kTileRows, typename Op::A, index> a(
      op.a(tile.batch) + tile.row * op.a_stride(), op.a_stride(), op.rows() - tile.row, op.depth());
  auto b = copier_of_b<Shape::kThreads>(op, tile);
  const auto fill = [&](index step, uint32_t stage) {
    if (step < steps) {
      if constexpr (Op::kTaps > 0) patches.copy(step * Shape::kStep, stage);
      else a.copy(step * Shape::kStep, stage);
      b.copy(step * Shape::kStep, stage + Shape::kABytes);
    }
    commit_copies();
  };

  wait_for_earlier_kernels();
#pragma unroll
  for (int stage = 0; stage < Op::kStages - 1; ++stage) fill(stage, shared_memory() + stage * Shape::kStageBytes);

  const int warp = threadIdx.x / 32;
  const int row = warp / Shape::kWarpsAcross * Shape::kWarpRows, column = warp % Shape::kWarpsAcross * Shape::kWarpColumns;
  using Ending = Epilogue<Op, kSlabs, 16, Shape::kWarpColumns>;
  float sums[kSlabs][Shape::kWarpColumns / 2] = {};
  if constexpr (Shape::kWarpRows * Shape::kWarpColumns < 64 * 64) {
    Ending epilogue(op, tile.batch, tile.row + row, tile.column + column);
    multiply_stages<Op, Shape>(sums, steps, row, column, fill);
    epilogue.finish(sums);
  } else {  // the main loop leaves no registers for the epilogue's operands
    multiply_stages<Op, Shape>(sums, steps, row, column, fill);
    Ending(op, tile.batch, tile.row + row, tile.column + column).finish(sums);
  }
}

template <class Op>
int matmul_mma(const Context& context, const Op& op) {
  const Grid grid{Tile<Op>::count(op), MmaShape<Op>::kThreads, Op::kStages * MmaShape<Op>::kStageBytes};
  return launch(context, grid, matmul_mma_kernel<Op>, op);
}

}  // namespace ait
