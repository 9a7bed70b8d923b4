// A matmul of few rows. Each lane loads the weights that it multiplies, and nothing reads them twice.
//
// A tile has 16 columns. In each round a block takes kTilesAtOnce of them, and kSplits waves share each one's depth.
// A step is 64 bytes of each column. A lane keeps kRing steps on their way, and asks for the first of them while earlier
// kernels still run. The waves' sums meet in shared memory in a fixed order, so every run gives the same bits.
#pragma once

#include "gpu/rows.h"
#include "gpu/weights.h"

namespace ait {

constexpr int kStreamedTile = 16;

template <class T>
AIT_INLINE void prefetch_with_block(const T* start, int count, int threads) {
  constexpr int kPerSector = 32 / sizeof(T);
  for (int i = threadIdx.x * kPerSector; i < count; i += threads * kPerSector) prefetch_line(start + i);
}

// Where an epilogue's scatter writes, or -1. Of the rows that choose one place, the last wins.
template <int kMostRows, class Place, class I>
AIT_INLINE I place_unless_overwritten(const Place& place_of, I row, I rows) {
  const I own = place_of(row);
  bool is_overwritten = false;
#pragma unroll
  for (int other = 1; other < kMostRows; ++other) {
    if (other < rows) is_overwritten |= (place_of(other) == own) & (other > row);
  }
  return is_overwritten ? -1 : own;
}

template <class Op>
struct StreamShape {
  using Weights = typename Op::Weights;
  static constexpr int kThreads = Op::kTilesAtOnce * Op::kSplits * kWave;
  static constexpr int kPerLoad = 128 / Weights::kBits, kStep = 4 * kPerLoad;  // weights
  static constexpr int kPerChunk = 16 / sizeof(typename Op::A), kChunks = kPerLoad / kPerChunk;  // activations
  static constexpr int kWaveDepth = Op::kBatches * Op::kRing * kStep;
  static constexpr bool kOverhangs = kWaveDepth * Op::kSplits > Op::kDepth;
  static constexpr int kTileGroups = (Op::kTiles + Op::kTilesAtOnce - 1) / Op::kTilesAtOnce;
  static constexpr int kSlots = Op::kTilesAtOnce * kStreamedTile;  // of a round
  using Ring = WeightRing<Op::kRing, kThreads>;
  using Sums = TileSums<typename Op::A, Op::kMostRows>;

  // After the ring, the block's memory has one of these for each row.
  struct Row {
    float sums[2][Op::kSplits][kSlots];  // rounds use the two in turn, and so need one barrier each
    // What the prologue computed. The margin puts the chunks that are read together in different banks.
    Chunk staged[(Op::kHasPrologue ? (Op::kDepth / kPerChunk + 7) / 8 * 8 : 0) + (kChunks == 1 ? 4 : 1)];
  };

  static constexpr int bytes_for(int rows) { return Ring::kBytes + rows * sizeof(Row); }
};

// A lane's weights, from one round to the next.
template <class Op, class Shape = StreamShape<Op>>
class WeightStream {
  using Weights = typename Op::Weights;
  using Sums = typename Shape::Sums;
  using Scales = RunScales<Weights>[Op::kRing][TileLane::kLines];
  // The chunks of activations that are loaded at once. Codes need the registers, and staged rows are near.
  static constexpr int kRoom = Op::kHasPrologue || Shape::kChunks > 1 ? 4 : 8, kWindow = kRoom > Sums::kLaneRows ? kRoom / Sums::kLaneRows : 1;

 public:
  AIT_INLINE WeightStream(const Op& op, int tile_group) : op_(op) {
    aim_at(tile_group);
#pragma unroll
    for (int step = 0; step < Op::kRing; ++step) request(step, first_k());
    load_scales(scales_, first_k());
  }

  // Meanwhile it asks for the first weights of the `following` tiles.
  template <class Activations>
  AIT_INLINE void multiply(Sums& sums, int following, const Activations& activations) {
#pragma unroll 1
    for (int batch = 0; batch < Op::kBatches; ++batch) {
      const int k = first_k() + batch * Op::kRing * Shape::kStep;
      const bool is_last = batch == Op::kBatches - 1;
      if (is_last) aim_at(following);
      multiply_batch(sums, k, is_last ? first_k() : k + Op::kRing * Shape::kStep, activations);
    }
  }

  AIT_INLINE void finish() const { ring_.finish(); }

 private:
  static AIT_INLINE int first_k() { return threadIdx.x / kWave % Op::kSplits * Shape::kWaveDepth + TileLane::quarter() * Shape::kPerLoad; }
  AIT_INLINE bool exists(int k) const { return has_tile_ && (!Shape::kOverhangs || k < Op::kDepth); }

  // The next batch's scales are all loaded first, since waiting for one load into a register may wait for later ones too.
  template <class Activations>
  AIT_INLINE void multiply_batch(Sums& sums, int k, int next_k, const Activations& activations) {
    Scales next_scales;
    load_scales(next_scales, next_k);
    Chunk window[kWindow][Sums::kLaneRows];
    WeightRun<Weights> runs[TileLane::kLines];
#pragma unroll
    for (int number = 0; number < Op::kRing * Shape::kChunks; ++number) {
      const int step = number / Shape::kChunks, part = number % Shape::kChunks;
      if (number % kWindow == 0) load_window(window, k, number, activations);
      Chunk weights[TileLane::kLines];
#pragma unroll
      for (int line = 0; line < TileLane::kLines; ++line) {
        if (part == 0) runs[line] = {ring_.take(step, line), scales_[step][line]};
        weights[line] = runs[line].template widened<typename Op::A>(part);
      }
      if (part == 0) request(step, next_k);
      sums.add(weights, window[number % kWindow], op_.rows());
    }
#pragma unroll
    for (int i = 0; i < Op::kRing * TileLane::kLines; ++i) scales_[i % Op::kRing][i / Op::kRing] = next_scales[i % Op::kRing][i / Op::kRing];
  }

  template <class Activations>
  AIT_INLINE void load_window(Chunk (&window)[kWindow][Sums::kLaneRows], int k, int first, const Activations& activations) const {
#pragma unroll
    for (int i = 0; i < kWindow * Sums::kLaneRows; ++i) {
      const int number = first + i / Sums::kLaneRows, row = i % Sums::kLaneRows;
      const int depth = k + number / Shape::kChunks * Shape::kStep + number % Shape::kChunks * Shape::kPerChunk;
      if (number < Op::kRing * Shape::kChunks && (row == 0 || Sums::needs(row, op_.rows())))
        window[i / Sums::kLaneRows][row] = activations(Sums::row(row), depth);
    }
  }

  AIT_INLINE void aim_at(int tile_group) {
    const int tile = tile_group * Op::kTilesAtOnce + threadIdx.x / kWave / Op::kSplits;
    has_tile_ = tile < Op::kTiles;
#pragma unroll
    for (int line = 0; line < TileLane::kLines; ++line)
      columns_[line] = op_.column(index_min(tile, Op::kTiles - 1) * kStreamedTile + TileLane::line(line));
  }

  AIT_INLINE void request(int step, int first) {
    const int k = first + step * Shape::kStep;
#pragma unroll
    for (int line = 0; line < TileLane::kLines; ++line) ring_.request(step, line, words_at(columns_[line], k), exists(k));
  }

  AIT_INLINE void load_scales(Scales& scales, int first) const {
#pragma unroll
    for (int i = 0; i < Op::kRing * TileLane::kLines; ++i) {
      const int step = i / TileLane::kLines, line = i % TileLane::kLines, k = first + step * Shape::kStep;
      scales[step][line].load(columns_[line], k, exists(k));
    }
  }

  const Op& op_;
  bool has_tile_;
  Column<Weights> columns_[TileLane::kLines];
  typename Shape::Ring ring_;
  Scales scales_;
};

// A block's results in one round, which its threads take in turn.
template <class Op, class Shape = StreamShape<Op>>
class StreamEpilogue {
 public:
  AIT_INLINE explicit StreamEpilogue(const Op& op) : op_(op) {}

  // It loads the operands of the thread's first result.
  AIT_INLINE void begin(int tile_group) {
    first_slot_ = tile_group * Shape::kSlots;
    if (exists(threadIdx.x)) op_.load_early(threadIdx.x / Shape::kSlots, slot_of(threadIdx.x), early_);
  }

  AIT_INLINE void finish(const typename Shape::Row* rows, int turn) {
#pragma unroll 1
    for (int number = threadIdx.x; number < op_.rows() * Shape::kSlots; number += Shape::kThreads) {
      if (!exists(number)) continue;
      const int row = number / Shape::kSlots, own = number % Shape::kSlots;
      if (number >= Shape::kThreads) op_.load_early(row, slot_of(number), early_);
      const auto& sums = rows[row].sums[turn];
      float sum = sums[0][own], partner = sums[0][own ^ 8];
#pragma unroll
      for (int split = 1; split < Op::kSplits; ++split) sum += sums[split][own], partner += sums[split][own ^ 8];
      op_.finish(row, slot_of(number), early_, sum, partner);
      if (Op::kMostRows * Shape::kSlots <= Shape::kThreads) break;
    }
  }

 private:
  AIT_INLINE int slot_of(int number) const { return first_slot_ + number % Shape::kSlots; }
  AIT_INLINE bool exists(int number) const { return number / Shape::kSlots < op_.rows() && slot_of(number) < Op::kTiles * kStreamedTile; }

  const Op& op_;
  int first_slot_;
  typename Op::Early early_;
};

// Computes the rows into shared memory. The whole block shares a lone row, and otherwise each wave takes its own.
template <class Op, class Shape = StreamShape<Op>, class Wait>
AIT_INLINE void stage_rows(const Op& op, typename Shape::Row* rows, const Wait& wait) {
  using A = typename Op::A;
  constexpr int kChunksEach = (Op::kDepth / Op::kWidth + Shape::kThreads - 1) / Shape::kThreads;
  if (op.rows() == 1) {
    ThreadGroup<Op, Shape::kThreads, kChunksEach <= 4 ? kChunksEach : 0> group(op, 0, Op::kDepth);
    wait();
    group.load_variables();
    op.compute_row(0, group, reinterpret_cast<A*>(rows[0].staged), blockIdx.x == 0);
  } else {
    wait();
    for (int row = threadIdx.x / kWave; row < op.rows(); row += Shape::kThreads / kWave) {
      ThreadGroup<Op, kWave, 0> group(op, row, Op::kDepth);
      op.compute_row(row, group, reinterpret_cast<A*>(rows[row].staged), blockIdx.x == 0);
    }
  }
  __syncthreads();
}

// Rows that fit in L1 are brought there at once, so that the main loop waits for memory only once.
template <class Op, class Shape = StreamShape<Op>>
AIT_INLINE void prefetch_rows(const Op& op) {
  constexpr int kMostBytes = 32 * 1024, kPerSector = 2 * Shape::kPerChunk;
  if constexpr (Op::kBatches * Shape::kChunks > 1) {
    if (op.rows() * Op::kDepth * sizeof(typename Op::A) > kMostBytes) return;
    for (int i = threadIdx.x * kPerSector; i < op.rows() * Op::kDepth; i += Shape::kThreads * kPerSector)
      prefetch_near(op.a() + i / Op::kDepth * op.a_stride() + i % Op::kDepth);
  }
}

// Its registers are limited so that the next kernel's blocks fit beside its own.
template <class Op, class Shape = StreamShape<Op>>
__global__ __launch_bounds__(Shape::kThreads, Op::kResident) void streaming_kernel(const Op op, const int blocks) {
  using Row = typename Shape::Row;
  Row* rows = reinterpret_cast<Row*>(block_memory<Shape::Ring::kBytes + Op::kMostRows * sizeof(Row)>() + Shape::Ring::kBytes);
  let_next_kernel_start();
  WeightStream<Op> weights(op, blockIdx.x);
  if (blockIdx.x == 0) op.prefetch_small_constants(Shape::kThreads);

  StreamEpilogue<Op> epilogue(op);
  const auto wait = [&] { wait_for_earlier_kernels(), epilogue.begin(blockIdx.x); };
  if constexpr (Op::kHasPrologue) stage_rows(op, rows, wait);
  else wait(), prefetch_rows(op);
  const auto activations = [&](int row, int k) -> Chunk {
    row = index_min<int>(row, op.rows() - 1);  // the sums of a row that does not exist are never read
    if (Shape::kOverhangs && k >= Op::kDepth) return Chunk{};
    if constexpr (Op::kHasPrologue) return rows[row].staged[unsigned(k) / Shape::kPerChunk];
    else return *reinterpret_cast<const Chunk*>(op.a() + row * op.a_stride() + k);
  };

  const int wave = threadIdx.x / kWave;
#pragma unroll 1
  for (int tile_group = blockIdx.x, turn = 0;; turn ^= 1) {
    typename Shape::Sums sums;
    weights.multiply(sums, tile_group + blocks, activations);
    sums.for_each(op.rows(), [&](int row, int line, float sum) {
      rows[row].sums[turn][wave % Op::kSplits][wave / Op::kSplits * kStreamedTile + line] = sum;
    });
    __syncthreads();
    epilogue.finish(rows, turn);
    if ((tile_group += blocks) >= Shape::kTileGroups) break;
    epilogue.begin(tile_group);
  }
  weights.finish();
}

template <class Op, class Shape = StreamShape<Op>>
int streaming(const Context& context, const Op& op) {
  const int rounds = ceil_div(Shape::kTileGroups, context.multiprocessors * Op::kBlocksEach);
  const int blocks = op.rows() ? ceil_div(Shape::kTileGroups, rounds) : 0;
  Grid grid{blocks, Shape::kThreads};
  if (kHasDynamicMemory) grid.shared_bytes = Shape::bytes_for(op.rows()), grid.most_shared_bytes = Shape::bytes_for(Op::kMostRows);
  grid.overlaps_its_like = true;
  return launch(context, grid, streaming_kernel<Op>, op, blocks);
}

}  // namespace ait
