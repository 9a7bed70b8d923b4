// Attention with wgmma, by blocks of keys that TMA copies into two stages. Each warpgroup has 64 queries.
//
// Nothing overlaps within a warpgroup. Blocks are small, so that one's softmax runs beside another's products.
#pragma once

#include "cuda/query_block.cuh"
#include "cuda/softmax.cuh"
#include "cuda/tma.cuh"
#include "cuda/wgmma.cuh"

namespace ait {

struct AttentionMaps {
  CUtensorMap query, key, value;
};

// Each operand lies in boxes, one for every 64 of its head.
template <class Op>
class WgmmaAttention {
  using index = typename Op::index;
  using T = typename Op::Value;
  static constexpr int kKeys = Op::kKeys, kBoxes = (Op::kHead + 63) / 64, kValueBoxes = (Op::kValueHead + 63) / 64;
  static constexpr int kQueryBox = Op::kQueries * 128, kKeyBox = kKeys * 128;
  static constexpr int kColumns = (Op::kValueHead + 15) / 16 * 16, kLastBoxColumns = kColumns - (kValueBoxes - 1) * 64;

 public:
  static constexpr int kThreads = 2 * Op::kQueries;
  static constexpr int kQueryBytes = kBoxes * kQueryBox, kStageBytes = (kBoxes + kValueBoxes) * kKeyBox;

  AIT_INLINE WgmmaAttention(const Op& op, const AttentionMaps& maps, uint32_t barriers)
      : op_(op),
        maps_(maps),
        barriers_(barriers),
        queries_((shared_memory() + 1023) & ~1023u),
        own_(QueryBlock<Op>::own(op)),
        running_(op, own_.batch, own_.first + warp_ * 16) {}

  AIT_INLINE void run() {
    if (warp_ == 0 && is_elected()) {
      prefetch_description(maps_.query), prefetch_description(maps_.key), prefetch_description(maps_.value);
      create_barrier(full(0), 1), create_barrier(full(kKeys), 1);
      publish_barriers();
    }
    wait_for_barriers<1>();
    let_next_kernel_start();
    wait_for_earlier_kernels();
    fill(0);
    running_.find_horizon(), end_ = own_.visible_keys(op_);
    fill(kKeys);
    index key = 0;
    for (; key + kKeys <= op_.keys() && key < end_; key += kKeys) add_block<kKeys, false>(key);
    if constexpr (Op::kLastKeys > 0) {
      if (key < end_) add_block<Op::kLastKeys, true>(key);
    }
    if (running_.has_rows) running_.finish();
  }

 private:
  AIT_INLINE uint32_t full(index key) const { return barriers_ + key / kKeys % 2 * 8; }
  AIT_INLINE uint32_t keys_at(index key) const { return queries_ + kQueryBytes + key / kKeys % 2 * kStageBytes; }
  AIT_INLINE uint32_t values_at(index key) const { return keys_at(key) + kBoxes * kKeyBox; }

  // The queries come with the first keys.
  AIT_INLINE void fill(index key) const {
    if (warp_ != 0 || key >= end_ || !is_elected()) return;
    const auto copy = [&](uint32_t to, int boxes, int box_bytes, const CUtensorMap& map, index row, int64_t start) {
      for (int box = 0; box < boxes; ++box) copy_box<1>(to + box * box_bytes, map, box * 64, row, start / 8, full(key));
    };
    expect_bytes(full(key), kStageBytes + (key == 0) * kQueryBytes);
    if (key == 0) copy(queries_, kBoxes, kQueryBox, maps_.query, own_.first, op_.query(own_.batch) - op_.query_base());
    copy(keys_at(key), kBoxes, kKeyBox, maps_.key, key, op_.key(own_.batch) - op_.key_base());
    copy(values_at(key), kValueBoxes, kKeyBox, maps_.value, key, op_.value(own_.batch) - op_.value_base());
  }

  template <int kCount, bool kMayOverhang>
  AIT_INLINE void add_block(index key) {
    float bias[kCount / 2];
    // Past this barrier, every warp has also left the stage that is filled next.
    const bool is_visible = __syncthreads_or(running_.template read_bias<kMayOverhang>(key, bias));
    if (key) fill(key + kKeys);
    wait_for_phase(full(key), key / kKeys / 2 % 2);
    if (!is_visible) return;
    float scores[kCount / 2];
    set_to_zero(scores);
    multiply_keys<kCount>(scores, keys_at(key));
    if (running_.has_rows) running_.weigh(scores, bias);
    multiply_values<kCount>(scores, values_at(key));
  }

  template <int kCount>
  AIT_INLINE void multiply_keys(float (&scores)[kCount / 2], uint32_t keys) const {
    const uint64_t a = descriptor(queries_ + warp_ / 4 * 64 * 128), b = descriptor(keys);
    pin(scores);
    begin_products();
#pragma unroll
    for (int k = 0; k < Op::kHead; k += 16) {
      const uint64_t a_part = a + (k / 64 * kQueryBox + k % 64 * 2) / 16, b_part = b + (k / 64 * kKeyBox + k % 64 * 2) / 16;
#pragma unroll
      for (int key = 0; key + 64 <= kCount; key += 64) wgmma_64(T(), scores + key / 2, a_part, b_part + key * 128 / 16);
      constexpr int kIn64s = kCount / 64 * 64, kIn32s = kCount / 32 * 32;
      if constexpr (kIn64s < kIn32s) wgmma_32(T(), scores + kIn64s / 2, a_part, b_part + kIn64s * 128 / 16);
      if constexpr (kIn32s < kCount) wgmma_16(T(), scores + kIn32s / 2, a_part, b_part + kIn32s * 128 / 16);
    }
    commit_products();
    wait_for_products<0>();
    pin(scores);
  }

  template <int kCount>
  AIT_INLINE void multiply_values(const float (&weights)[kCount / 2], uint32_t values) {
    uint32_t a[kCount / 16][4];
#pragma unroll
    for (int part = 0; part < kCount / 16; ++part) running_.narrow(weights + part * 8, a[part]);
    const uint64_t b = descriptor(values);
    pin(a), pin(running_.sums);
    begin_products();
#pragma unroll
    for (int part = 0; part < kCount / 16; ++part) {
#pragma unroll
      for (int box = 0; box < kValueBoxes; ++box) {
        const uint64_t b_part = b + (box * kKeyBox + part * 16 * 128) / 16;
        if (box + 1 < kValueBoxes) wgmma_transposed<64>(T(), running_.sums + box * 32, a[part], b_part);
        else wgmma_transposed<kLastBoxColumns>(T(), running_.sums + box * 32, a[part], b_part);
      }
    }
    commit_products();
    wait_for_products<0>();
    pin(running_.sums);
  }

  const int warp_ = warp_number();
  const Op& op_;
  const AttentionMaps& maps_;
  const uint32_t barriers_, queries_;
  const QueryBlock<Op> own_;
  index end_ = op_.keys();  // of the keys that any of its queries sees
  RunningSoftmax<Op, kColumns> running_;
};

template <class Op>
__global__ __launch_bounds__(WgmmaAttention<Op>::kThreads) void attention_wgmma_kernel(
    const __grid_constant__ AttentionMaps maps, const Op op) {
  __shared__ uint64_t barriers[2];
  WgmmaAttention<Op>(op, maps, __cvta_generic_to_shared(barriers)).run();
}

template <class Op>
int attention_wgmma(const Context& context, const Op& op) {
  using Block = WgmmaAttention<Op>;
  const int64_t blocks = QueryBlock<Op>::count(op);
  if (blocks == 0) return cudaSuccess;
  AttentionMaps maps;
  const bool is_described =
      describe_matrices(context, &maps.query, op.query_base(), op.query_elements(), op.rows(), op.query_stride(), Op::kHead, Op::kQueries) &&
      describe_matrices(context, &maps.key, op.key_base(), op.key_elements(), op.keys(), op.key_stride(), Op::kHead, Op::kKeys) &&
      describe_matrices(context, &maps.value, op.value_base(), op.value_elements(), op.keys(), op.value_stride(), Op::kValueHead, Op::kKeys);
  if (!is_described) return cudaErrorInvalidValue;
  constexpr int kSharedBytes = 1024 + Block::kQueryBytes + Op::kStages * Block::kStageBytes;
  return launch(context, spread_out(context, {blocks, Block::kThreads, kSharedBytes}), attention_wgmma_kernel<Op>, maps, op);
}

}  // namespace ait
