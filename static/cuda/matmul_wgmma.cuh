// Half-precision matmul with wgmma. One producer thread fills a ring of shared-memory stages through TMA.
//
// With two teams (warpgroups), blocks are persistent and the teams take tiles in turn, so that one's epilogue
// overlaps the other's main loop. The blocks of a cluster sit on top of each other and share their loads of B.
// With splits, they share one tile instead, each with a part of the depth, and the first adds up their sums.
// Where B is a constant, its first stages are loaded while the previous kernel is still running.
// A convolution's A comes from a whole producer warpgroup, which gathers patches with cp.async.
#pragma once

#include "cuda/epilogue.cuh"
#include "cuda/gather.cuh"
#include "cuda/tma.cuh"

namespace ait {

template <class Op>
class WgmmaBlock {
  using index = typename Op::index;
  static constexpr int kStep = 64, kSlabs = Op::kTileRows / 64, kStages = Op::kStages, kCluster = Op::kCluster;
  static constexpr int kSplits = Op::kSplits, kSumsBytes = Op::kTileRows * Op::kTileColumns * 4;
  static_assert(kSplits == 1 || (kCluster == 1 && Op::kTeams == 1));
  static constexpr int kABytes = Op::kTileRows * 128, kBBytes = Op::kTileColumns * 128, kStageBytes = kABytes + kBBytes;

 public:
  using ClusterTile = Tile<Op, Op::kTileRows * kCluster>;
  static constexpr bool kGathers = Op::kTaps > 0;
  static constexpr int kThreads = Op::kTeams > 1 ? 384 : kGathers ? 256 : 160;
  static constexpr int kSharedBytes = 1024 + kStages * (kStageBytes + 16) + (kSplits - 1) * kSumsBytes;

  AIT_INLINE WgmmaBlock(const Op& op, const char* shared)
      : op_(op),
        ring_((uint32_t(__cvta_generic_to_shared(shared)) + 1023) & ~1023u),
        first_step_(step_of_split(split())),
        steps_(step_of_split(split() + 1) - first_step_),
        tiles_(Op::kTeams == 1
                   ? 1
                   : ceil_div<index>(ClusterTile::count(op) - blockIdx.x / kCluster, gridDim.x / kCluster)) {}

  AIT_INLINE void create_barriers() const {
    for (int stage = 0; stage < kStages; ++stage) {
      create_barrier(full(stage), kGathers ? 129 : 1);
      create_barrier(empty(stage), 4 * kCluster);
    }
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }

  AIT_INLINE void produce(const CUtensorMap& a_map, const CUtensorMap& b_map, bool is_leader) const {
    const auto load_b = [&](const ClusterTile& tile, int step, int stage) {
      if (!is_leader) return;
      expect_bytes(full(stage), kGathers ? kBBytes : kStageBytes);
      copy_box<kCluster>(a_tile(stage) + kABytes + rank() * (kBBytes / kCluster), b_map, (first_step_ + step) * kStep,
                         tile.column + rank() * (Op::kTileColumns / kCluster), (op_.b(tile.batch) - op_.b_base()) / 8,
                         full(stage));
    };
    ClusterTile tile = tile_at(0);
    const int early = Op::kBIsConstant ? index_min(steps_, kStages) : 0;
    for (int step = 0; step < early; ++step) load_b(tile, step, step);
    wait_for_earlier_kernels();
    Cursor cursor{0, 1};  // waiting for the phase before the first returns at once
    for (int i = 0; i < tiles_; tile = tile_at(++i)) {
      const PatchGatherer<Op, 128> patches(op_, tile.batch, tile.row);
      for (int step = 0; step < steps_; ++step, cursor.advance()) {
        if (i > 0 || step >= early) {
          wait_for_phase(empty(cursor.stage), cursor.parity);
          load_b(tile, step, cursor.stage);
        }
        if constexpr (kGathers) {
          patches.copy((first_step_ + step) * kStep, a_tile(cursor.stage));
          asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(full(cursor.stage)) : "memory");
        } else {
          copy_box<1>(a_tile(cursor.stage), a_map, (first_step_ + step) * kStep, tile.row,
                      (op_.a(tile.batch) - op_.a_base()) / 8, full(cursor.stage));
        }
      }
    }
    if constexpr (kGathers) asm volatile("cp.async.wait_all;" ::: "memory");
  }

  AIT_INLINE void consume(int team) const {
    const int warp = threadIdx.x / 32 % 4, lane = threadIdx.x % 32;
    wait_for_earlier_kernels();
    for (int i = team; i < tiles_; i += Op::kTeams) {
      const ClusterTile tile = tile_at(i);
      Epilogue<Op, kSlabs, 64, Op::kTileColumns> epilogue(op_, tile.batch, tile.row + warp * 16, tile.column);
      float sums[kSlabs][Op::kTileColumns / 2] = {};
      const unsigned first = unsigned(i) % (2 * kStages) * (unsigned(steps_) % (2 * kStages));
      Cursor cursor{int(first % kStages), int(first / kStages % 2)};
      int previous = 0;

      if (i > 0) asm volatile("bar.sync %0, 256;" ::"r"(1 + team) : "memory");  // wait for this team's turn
      pin(sums);
      for (int step = 0; step < steps_; ++step, previous = cursor.stage, cursor.advance()) {
        wait_for_phase(full(cursor.stage), cursor.parity);
        if constexpr (kGathers) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");  // for wgmma to see A
        multiply(sums, a_tile(cursor.stage));
        asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
        if (step > 0 && lane < kCluster) arrive<kCluster>(empty(previous), lane);
      }
      if (i + 1 < tiles_) asm volatile("bar.arrive %0, 256;" ::"r"(2 - team) : "memory");
      asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
      if (lane < kCluster) arrive<kCluster>(empty(previous), lane);
      pin(sums);
      if constexpr (kSplits > 1) add_up_splits(sums);
      if (split() == 0) epilogue.finish(sums);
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
  static AIT_INLINE int split() { return blockIdx.x % kSplits; }
  AIT_INLINE int step_of_split(int number) const { return ceil_div(op_.depth(), kStep) * number / kSplits; }
  AIT_INLINE uint32_t a_tile(int stage) const { return ring_ + stage * kStageBytes; }
  AIT_INLINE uint32_t full(int stage) const { return ring_ + kStages * kStageBytes + stage * 16; }
  AIT_INLINE uint32_t empty(int stage) const { return full(stage) + 8; }

  AIT_INLINE ClusterTile tile_at(int i) const {
    ClusterTile tile = ClusterTile::at(op_, blockIdx.x / (kCluster * kSplits) + index(i) * (gridDim.x / kCluster));
    tile.row += rank() * Op::kTileRows;
    return tile;
  }

  // In a fixed order, so that every run gives the same bits. The first block's memory has a slot for each other one.
  AIT_INLINE void add_up_splits(float (&sums)[kSlabs][Op::kTileColumns / 2]) const {
    constexpr int kQuads = Op::kTileColumns / 8;
    const auto place = [&](int from, int quad) { return full(kStages) + (from - 1) * kSumsBytes + (quad * 128 + threadIdx.x) * 16; };
    if (split() > 0) {
#pragma unroll
      for (int i = 0; i < kSlabs * kQuads; ++i) store_in_first_block(place(split(), i), &sums[i / kQuads][i % kQuads * 4]);
    }
    sync_cluster<kSplits>();
    if (split() > 0) return;
#pragma unroll
    for (int from = 1; from < kSplits; ++from) {
#pragma unroll
      for (int i = 0; i < kSlabs * kQuads; ++i) add_from_shared(&sums[i / kQuads][i % kQuads * 4], place(from, i));
    }
  }

  // Rows of 128 bytes with the 128-byte swizzle, in groups of eight.
  static AIT_INLINE uint64_t descriptor(uint32_t address) {
    return (address & 0x3FFFF) >> 4 | 1ull << 16 | 64ull << 32 | 1ull << 62;
  }

  static AIT_INLINE void multiply(float (&sums)[kSlabs][Op::kTileColumns / 2], uint32_t a_tile) {
    const uint64_t a = descriptor(a_tile), b = descriptor(a_tile + kABytes);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int part = 0; part < kStep / 16; ++part) {
#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab)
        Op::wgmma(sums[slab], a + (slab * 8192 + part * 32) / 16, b + part * 32 / 16);
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  }

  // Keeps the compiler from moving uses of the accumulators to where wgmma owns them.
  static AIT_INLINE void pin(float (&sums)[kSlabs][Op::kTileColumns / 2]) {
#pragma unroll
    for (auto& slab : sums) {
#pragma unroll
      for (float& value : slab) asm volatile("" : "+f"(value)::"memory");
    }
  }

  const Op& op_;
  const uint32_t ring_;
  const int first_step_, steps_, tiles_;
};

template <class Op>
__global__ __launch_bounds__(WgmmaBlock<Op>::kThreads, 1) void matmul_wgmma_kernel(
    const __grid_constant__ CUtensorMap a_map, const __grid_constant__ CUtensorMap b_map, const Op op) {
  extern __shared__ char shared[];
  const WgmmaBlock<Op> block(op, shared);
  constexpr bool kGathers = WgmmaBlock<Op>::kGathers;
  const bool is_leader = threadIdx.x == Op::kTeams * 128;
  if (is_leader) {
    prefetch_description(b_map);
    if (!kGathers) prefetch_description(a_map);
    block.create_barriers();
  }
  sync_cluster<Op::kCluster * Op::kSplits>();
  let_next_kernel_start();
  const int team = __shfl_sync(kWholeWarp, threadIdx.x / 128, 0);  // which the compiler then knows to be uniform
  if (team == Op::kTeams) {
    if constexpr (Op::kTeams > 1) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kGathers ? 56 : 40));
    if (is_leader || kGathers) block.produce(a_map, b_map, is_leader);
    __syncwarp();
    if constexpr (Op::kSplits > 1) sync_cluster<Op::kSplits>();  // the one in add_up_splits counts every thread
  } else {
    if constexpr (Op::kTeams > 1) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kGathers ? 224 : 232));
    block.consume(team);
  }
  if (Op::kCluster > 1) sync_cluster<Op::kCluster>();  // a peer may still signal this block's barriers
}

template <class Op>
int matmul_wgmma(const Context& context, const Op& op) {
  using Block = WgmmaBlock<Op>;
  int64_t clusters = Block::ClusterTile::count(op);
  if (clusters == 0) return cudaSuccess;
  if (Op::kTeams > 1) clusters = index_min<int64_t>(clusters, index_max(context.multiprocessors / Op::kCluster, 1));
  CUtensorMap a = {}, b;
  const bool is_described =
      op.rows() <= INT32_MAX / 2 &&
      (Block::kGathers || describe_matrices(context, &a, op.a_base(), op.a_elements(), op.rows(), op.a_stride(),
                                            op.depth(), Op::kTileRows)) &&
      describe_matrices(context, &b, op.b_base(), op.b_elements(), ceil_div(op.columns(), 32) * 32, op.b_stride(),
                        op.depth(), Op::kTileColumns / Op::kCluster);
  if (!is_described) return cudaErrorInvalidValue;
  constexpr int kBlocks = Op::kCluster * Op::kSplits;
  const Grid grid{clusters * kBlocks, Block::kThreads, Block::kSharedBytes, kBlocks};
  return launch(context, grid, matmul_wgmma_kernel<Op>, a, b, op);
}

}  // namespace ait
