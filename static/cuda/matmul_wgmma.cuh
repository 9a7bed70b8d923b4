// Matmul of halves, floats or pairs of codes with wgmma. One producer thread fills a ring of shared-memory stages through TMA.
//
// In a ping-pong kernel two warpgroups take tiles in turn, so that one's epilogue overlaps the other's main loop.
// In a cooperative one, several warpgroups share each tile's rows, which loads the least.
// Either way, blocks are persistent, unless the depth is split.
// The blocks of a cluster sit on top of each other and share their loads of B.
// With splits, they share one tile instead, each with a part of the depth, and then each finishes some of its rows.
// Where B is a constant, its first stages are loaded while the previous kernel is still running.
// Where TMA cannot read a convolution's patches, a whole producer warpgroup gathers them with cp.async.
#pragma once

#include "cuda/epilogue.cuh"
#include "cuda/gather.cuh"
#include "cuda/wgmma.cuh"
#include "cuda/wgmma_floats.cuh"
#include "cuda/windows.cuh"

namespace ait {

template <class Op>
class WgmmaBlock {
  using index = typename Op::index;
  static constexpr int kStep = kStageDepth<Op>, kChunk = kPerChunk<typename Op::A>;
  static constexpr int kStages = Op::kStages, kCluster = Op::kCluster, kSplitK = Op::kSplitK;
  static constexpr int kWarpgroupRows = Op::kTileRows / Op::kCooperative, kSlabs = kWarpgroupRows / 64;
  static constexpr int kABytes = Op::kTileRows * 128, kBBytes = Op::kTileColumns * 128;
  static constexpr int kStageBytes = kABytes + (Op::kSplitsFloats ? 2 : 1) * kBBytes;  // the low parts follow B
  // With splits, the sums of warp w go to block w % kFinishers, which has a slot for each such warp of each other block.
  static constexpr int kFinishers = kSplitK < 4 ? kSplitK : 4, kSlotsOfSender = 4 * Op::kCooperative / kFinishers;
  static constexpr int kSlotBytes = kWarpgroupRows * Op::kTileColumns, kInboxBytes = (kSplitK - 1) * kSlotsOfSender * kSlotBytes;
  using Sums = float[kSlabs][Op::kTileColumns / 2];
  using Products = std::conditional_t<std::is_same_v<typename Op::B, i8x2>, uint32_t, float>[kSlabs][Op::kTileColumns / 2];

 public:
  using ClusterTile = Tile<Op, Op::kTileRows * kCluster>;
  static constexpr int kConsumers = Op::kPingpong * Op::kCooperative;
  static constexpr bool kIsPersistent = kConsumers > 1 && kSplitK == 1, kGathers = Op::kTaps > 0 && !Op::kHasWindows;
  static constexpr int kThreads = kConsumers * 128 + (kIsPersistent || kGathers ? 128 : 32);
  static constexpr int kSharedBytes = 1024 + kStages * (kStageBytes + 16) + 16 + kInboxBytes;
  static constexpr int kProducerRegisters = kGathers ? 56 : kConsumers > 2 ? 32 : 40;
  static constexpr int kConsumerRegisters = kConsumers > 2 ? (512 - kProducerRegisters) / 3 : (504 - kProducerRegisters) / 2;
  static_assert(kSplitK == 1 || (kCluster == 1 && Op::kPingpong == 1));
  static_assert(Op::kPingpong == 1 || kConsumers == 2);
  static_assert(!Op::kSplitsFloats || (kSlabs == 1 && Op::kPingpong == 1));

  AIT_INLINE WgmmaBlock(const Op& op, const CUtensorMap& a_map, const CUtensorMap& b_map)
      : op_(op),
        a_map_(a_map),
        b_map_(b_map),
        ring_((shared_memory() + 1023) & ~1023u),
        first_step_(step_of_split(split())),
        steps_(step_of_split(split() + 1) - first_step_),
        tiles_(kIsPersistent ? ceil_div<index>(ClusterTile::count(op) - blockIdx.x / kCluster, gridDim.x / kCluster) : 1) {}

  AIT_INLINE void prepare() const {
    prefetch_description(b_map_);
    if (!kGathers) prefetch_description(a_map_);
    for (int stage = 0; stage < kStages; ++stage) {
      create_barrier(full(stage), kGathers ? 129 : 1);
      create_barrier(empty(stage), 4 * Op::kCooperative * kCluster);
    }
    if (kSplitK > 1) create_barrier(inbox_full(), 1), expect_bytes(inbox_full(), kInboxBytes);
    publish_barriers();
  }

  // `leads` is for a thread that starts TMA's copies.
  template <class Leads>
  AIT_INLINE void produce(const Leads& leads) const {
    ClusterTile tile = tile_at(0);
    const int early = Op::kBIsConstant ? index_min(steps_, kStages) : 0;
    if (leads()) {
#pragma unroll 1
      for (int step = 0; step < early; ++step) load_b(tile, (first_step_ + step) * kStep, step);
    }
    wait_for_earlier_kernels();
    Cursor cursor{0, 1};  // waiting for the phase before the first returns at once
    for (int i = 0; i < tiles_; tile = tile_at(++i)) {
      const PatchGatherer<Op, 128> patches(op_, tile.batch, tile.row);
#pragma unroll 1
      for (int step = 0; step < steps_; ++step, cursor.advance()) {
        const int k = (first_step_ + step) * kStep;
        if (i > 0 || step >= early) {
          wait_for_phase(empty(cursor.stage), cursor.parity);
          if (leads()) load_b(tile, k, cursor.stage);
        }
        if constexpr (kGathers) {
          patches.copy(k, a_tile(cursor.stage));
          asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(full(cursor.stage)) : "memory");
        } else if constexpr (Op::kHasWindows) {
          WindowCopier<Op>(op_, tile.batch, tile.row).copy(k, a_tile(cursor.stage), a_map_, full(cursor.stage));
        } else {
          copy_box<1>(a_tile(cursor.stage), a_map_, k, tile.row, (op_.a(tile.batch) - op_.a_base()) / kChunk, full(cursor.stage));
        }
      }
    }
    if constexpr (kGathers) asm volatile("cp.async.wait_all;" ::: "memory");
    if constexpr (kCluster > 1) {  // the block must outlive its peers' last signals
#pragma unroll 1
      for (int left = kStages; left; --left, cursor.advance()) wait_for_phase(empty(cursor.stage), cursor.parity);
    }
  }

  AIT_INLINE void consume(int turn, int row_part, int warp) const {
    constexpr int kRegisters = kConsumers > 1 && !kIsPersistent ? 168 : kConsumerRegisters;  // that 3 warps each can have
    constexpr int kSpareRegisters = kRegisters - kSlabs * Op::kTileColumns / 2 - 48;
    using Ending = Epilogue<Op, kSlabs, 64, Op::kTileColumns, kSpareRegisters>;
    const int row = row_part * kWarpgroupRows + warp * 16;
    prefetch_weights_ahead<kConsumers * 128>(op_);
    wait_for_earlier_kernels();
    for (int i = turn; i < tiles_; i += Op::kPingpong) {
      const ClusterTile tile = tile_at(i);
      Sums sums;
      if constexpr (Op::kSplitsFloats) {  // which leaves no registers for the epilogue's operands
        multiply_split_floats(sums[0], first_cursor(i), row);
        if (add_splits(sums, row_part * 4 + warp)) Ending(op_, tile.batch, tile.row + row, tile.column).finish(sums);
      } else {
        Ending epilogue(op_, tile.batch, tile.row + row, tile.column);
        multiply_tile(sums, i, turn, row_part);
        if (add_splits(sums, row_part * 4 + warp)) epilogue.finish(sums);
      }
    }
  }

 private:
  struct Cursor {
    int stage, parity;
    AIT_INLINE void advance() {
      if (++stage == kStages) stage = 0, parity ^= 1;
    }
  };

  static AIT_INLINE int rank() { return blockIdx.x % kCluster; }
  static AIT_INLINE int split() { return blockIdx.x % kSplitK; }
  AIT_INLINE int step_of_split(int number) const { return ceil_div(op_.depth(), kStep) * number / kSplitK; }
  AIT_INLINE uint32_t a_tile(int stage) const { return ring_ + stage * kStageBytes; }
  AIT_INLINE uint32_t full(int stage) const { return ring_ + kStages * kStageBytes + stage * 16; }
  AIT_INLINE uint32_t empty(int stage) const { return full(stage) + 8; }
  AIT_INLINE uint32_t inbox_full() const { return full(kStages); }
  AIT_INLINE int b_start(const ClusterTile& tile) const { return (op_.b(tile.batch) - op_.b_base()) / kChunk; }

  AIT_INLINE ClusterTile tile_at(int i) const {
    ClusterTile tile = ClusterTile::at(op_, blockIdx.x / (kCluster * kSplitK) + index(i) * (gridDim.x / kCluster));
    tile.row += rank() * Op::kTileRows;
    return tile;
  }

  AIT_INLINE void load_b(const ClusterTile& tile, int k, int stage) const {
    expect_bytes(full(stage), kGathers ? kBBytes : kABytes + kBBytes);
    copy_box<kCluster>(a_tile(stage) + kABytes + rank() * (kBBytes / kCluster), b_map_, k,
                       tile.column + rank() * (Op::kTileColumns / kCluster), b_start(tile), full(stage));
  }

  // Of the block's tile number i.
  AIT_INLINE Cursor first_cursor(int i) const {
    const unsigned first = unsigned(i) % (2 * kStages) * (unsigned(steps_) % (2 * kStages));
    return {int(first % kStages), int(first / kStages % 2)};
  }

  AIT_INLINE void wait_for_stage(Cursor cursor) const {
    wait_for_phase(full(cursor.stage), cursor.parity);
    if constexpr (kGathers) publish_to_wgmma();
  }

  AIT_INLINE void release(int stage) const {
    if (const int lane = threadIdx.x % 32; lane < kCluster) arrive<kCluster>(empty(stage), lane);
  }

  AIT_INLINE void multiply_tile(Sums& sums, int i, int turn, int row_part) const {
    Products products = {};
    Cursor cursor = first_cursor(i);
    int previous = 0;
    if (Op::kPingpong > 1 && i > 0) asm volatile("bar.sync %0, 256;" ::"r"(1 + turn) : "memory");  // for its turn
    pin(products);
    for (int step = 0; step < steps_; ++step, previous = cursor.stage, cursor.advance()) {
      wait_for_stage(cursor);
      multiply(products, a_tile(cursor.stage), row_part);
      wait_for_products<1>();
      if (step > 0) release(previous);
    }
    if (Op::kPingpong > 1 && i + 1 < tiles_) asm volatile("bar.arrive %0, 256;" ::"r"(2 - turn) : "memory");
    wait_for_products<0>();
    release(previous);
    pin(products);
    as_floats(products, sums);
  }

  // The next stage is made ready while the tensor cores work on this one.
  AIT_INLINE void multiply_split_floats(float (&sums)[Op::kTileColumns / 2], Cursor cursor, int row) const {
    SplitFloatProducts<Op, kConsumers * 128> products;
    const auto prepare_stage = [&] {
      wait_for_phase(full(cursor.stage), cursor.parity);
      products.prepare(a_tile(cursor.stage), row, a_tile(cursor.stage) + kABytes);
    };
    prepare_stage();
#pragma unroll 1
    for (int step = 0; step < steps_; ++step) {
      const int stage = cursor.stage;
      products.begin(a_tile(stage) + kABytes);
      cursor.advance();
      if (step + 1 < steps_) prepare_stage();
      products.end();
      release(stage);
    }
    products.finish(sums);
  }

  // Returns whether this warp has the whole sums of its rows.
  AIT_INLINE bool add_splits(Sums& sums, int warp) const {
    if constexpr (kSplitK > 1) {
      if (warp % kFinishers != split()) return send_sums(sums, warp), false;
      add_received_sums(sums, warp);
    }
    return true;
  }

  AIT_INLINE uint32_t slot(int warp, int sender) const {
    return inbox_full() + 16 + (sender * kSlotsOfSender + warp / kFinishers) * kSlotBytes + threadIdx.x % 32 * 16;
  }

  AIT_INLINE void send_sums(const Sums& sums, int warp) const {
    constexpr int kQuads = Op::kTileColumns / 8;
    const int finisher = warp % kFinishers;
    const uint32_t to = slot(warp, split() - (split() > finisher));
#pragma unroll
    for (int i = 0; i < kSlabs * kQuads; ++i) send_to_block(finisher, to + i * 512, &sums[i / kQuads][i % kQuads * 4], inbox_full());
  }

  // In a fixed order, so that every run gives the same bits.
  AIT_INLINE void add_received_sums(Sums& sums, int warp) const {
    constexpr int kQuads = Op::kTileColumns / 8;
    wait_for_phase(inbox_full(), 0);
#pragma unroll
    for (int sender = 0; sender < kSplitK - 1; ++sender) {
#pragma unroll
      for (int i = 0; i < kSlabs * kQuads; ++i) add_from_shared(&sums[i / kQuads][i % kQuads * 4], slot(warp, sender) + i * 512);
    }
  }

  static AIT_INLINE void as_floats(const Products& products, Sums& sums) {
#pragma unroll
    for (int i = 0; i < kSlabs * Op::kTileColumns / 2; ++i) {
      const auto product = products[i % kSlabs][i / kSlabs];
      sums[i % kSlabs][i / kSlabs] = std::is_same_v<typename Op::B, i8x2> ? float(int32_t(product)) : float(product);
    }
  }

  static AIT_INLINE void multiply(Products& sums, uint32_t a_tile, int row_part) {
    const uint64_t a = descriptor(a_tile + row_part * kWarpgroupRows * 128), b = descriptor(a_tile + kABytes);
    begin_products();
#pragma unroll
    for (int part = 0; part < 4; ++part) {
#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab)
        Op::wgmma(sums[slab], a + (slab * 8192 + part * 32) / 16, b + part * 32 / 16);
    }
    commit_products();
  }

  const Op& op_;
  const CUtensorMap &a_map_, &b_map_;
  const uint32_t ring_;
  const int first_step_, steps_, tiles_;
};

template <class Op>
__global__ __launch_bounds__(WgmmaBlock<Op>::kThreads, 1) void matmul_wgmma_kernel(
    const __grid_constant__ CUtensorMap a_map, const __grid_constant__ CUtensorMap b_map, const Op op) {
  using Block = WgmmaBlock<Op>;
  const Block block(op, a_map, b_map);
  const int warp = warp_number();
  const auto leads = [&] { return warp == Block::kConsumers * 4 && is_elected(); };
  if (leads()) block.prepare();
  wait_for_barriers<Op::kCluster * Op::kSplitK>();
  let_next_kernel_start();
  if (warp >= Block::kConsumers * 4) {
    if constexpr (Block::kIsPersistent) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Block::kProducerRegisters));
    if constexpr (Block::kGathers) block.produce(leads);
    else if (leads()) block.produce([] { return true; });
  } else {
    if constexpr (Block::kIsPersistent) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Block::kConsumerRegisters));
    block.consume(Op::kPingpong > 1 ? warp / 4 : 0, Op::kCooperative > 1 ? warp / 4 : 0, warp % 4);
  }
}

template <class Op>
int matmul_wgmma(const Context& context, const Op& op) {
  using Block = WgmmaBlock<Op>;
  int64_t clusters = Block::ClusterTile::count(op);
  if (clusters == 0) return cudaSuccess;
  if (Block::kIsPersistent) clusters = index_min<int64_t>(clusters, index_max(context.multiprocessors / Op::kCluster, 1));
  CUtensorMap a = {}, b;
  bool is_described = op.rows() <= INT32_MAX / 2 &&
                      describe_matrices<Op::kSplitsFloats>(context, &b, op.b_base(), op.b_elements(), ceil_div(op.columns(), 32) * 32,
                                                           op.b_stride(), op.depth(), Op::kTileColumns / Op::kCluster);
  if constexpr (Op::kHasWindows)
    is_described &= describe_windows(context, &a, op);
  else if constexpr (!Block::kGathers)
    is_described &= describe_matrices<Op::kSplitsFloats>(context, &a, op.a_base(), op.a_elements(), op.rows(), op.a_stride(), op.depth(), Op::kTileRows);
  if (!is_described) return cudaErrorInvalidValue;
  constexpr int kBlocks = Op::kCluster * Op::kSplitK;
  const Grid grid{clusters * kBlocks, Block::kThreads, Block::kSharedBytes, kBlocks};
  return launch(context, grid, matmul_wgmma_kernel<Op>, a, b, op);
}

}  // namespace ait
