// Attention with mma.sync, by blocks of keys with a running softmax, so that the scores never reach memory.
// Each warp has 16 queries. The mask is an expression, and a block that it rules out is skipped.
#pragma once

#include "cuda/attention_floats.cuh"
#include "cuda/mma.cuh"
#include "cuda/query_block.cuh"
#include "cuda/softmax.cuh"

namespace ait {

template <class Op>
struct AttentionShape {
  static constexpr int kQueries = Op::kQueries, kKeys = Op::kKeys, kThreads = 2 * kQueries;
  static constexpr int kHead = (Op::kHead + 15) / 16 * 16, kValueHead = (Op::kValueHead + 15) / 16 * 16;
  static constexpr int kChunks = kHead / kPerChunk<typename Op::Value>, kValueChunks = kValueHead / kPerChunk<typename Op::Value>;
  // In bytes. The extra 16 put eight rows in different banks.
  static constexpr int kPitch = 16 * kChunks + 16, kValuePitch = 16 * kValueChunks + 16;
  static constexpr int kStageBytes = kKeys * (kPitch + kValuePitch), kSharedBytes = kQueries * kPitch + 2 * kStageBytes;
};

template <class Op, class Shape = AttentionShape<Op>>
AIT_INLINE void add_block(RunningSoftmax<Op, Shape::kValueHead>& running, const float (&bias)[Shape::kKeys / 2],
                          uint32_t queries, uint32_t keys, uint32_t values) {
  const int lane = threadIdx.x % 32;
  float scores[Shape::kKeys / 2];
  set_to_zero(scores);
  uint32_t a[4], b[4];
#pragma unroll
  for (int k = 0; k < Shape::kHead; k += 16) {
    load_matrices(a, queries + lane % 16 * Shape::kPitch + (k + lane / 16 * 8) * 2);
#pragma unroll
    for (int key = 0; key < Shape::kKeys; key += 16) {
      load_matrices(b, keys + (key + lane / 16 * 8 + lane % 8) * Shape::kPitch + (k + lane / 8 % 2 * 8) * 2);
      mma_pair<typename Op::Value>(scores + key / 2, a, b);
    }
  }
  running.weigh(scores, bias);
#pragma unroll
  for (int key = 0; key < Shape::kKeys; key += 16) {
    running.narrow(scores + key / 2, a);
#pragma unroll
    for (int column = 0; column < Shape::kValueHead; column += 16) {
      load_transposed_matrices(b, values + (key + lane % 16) * Shape::kValuePitch + (column + lane / 16 * 8) * 2);
      mma(typename Op::Value(), running.sums + column / 2, a, b);
      if (column + 8 < Op::kValueHead) mma(typename Op::Value(), running.sums + column / 2 + 4, a, b + 2);
    }
  }
}

template <class Op, class Shape = AttentionShape<Op>>
__global__ __launch_bounds__(Shape::kThreads) void attention_mma_kernel(const Op op) {
  using index = typename Op::index;
  const uint32_t query_tile = shared_memory(), ring = query_tile + Shape::kQueries * Shape::kPitch;
  let_next_kernel_start();

  const QueryBlock<Op> own = QueryBlock<Op>::own(op);
  const index batch = own.batch, first = own.first;
  index end = op.keys();  // of the keys that any of its queries sees
  const int warp = threadIdx.x / 32;
  const auto in_rows = [](uint32_t tile, int pitch) {
    return [=](int row, int chunk) { return tile + row * pitch + chunk * 16; };
  };
  const auto stage_of = [&](index key) -> uint32_t { return ring + key / Shape::kKeys % 2 * Shape::kStageBytes; };
  const auto fill = [&](index key) {
    if (key < end) {
      copy_tile<Shape::kThreads, Shape::kKeys, Shape::kChunks>(
          op.key(batch) + key * op.key_stride(), op.key_stride(), op.keys() - key, index(Op::kHead),
          in_rows(stage_of(key), Shape::kPitch));
      copy_tile<Shape::kThreads, Shape::kKeys, Shape::kValueChunks>(
          op.value(batch) + key * op.value_stride(), op.value_stride(), op.keys() - key, index(Op::kValueHead),
          in_rows(stage_of(key) + Shape::kKeys * Shape::kPitch, Shape::kValuePitch));
    }
    commit_copies();
  };

  wait_for_earlier_kernels();
  copy_tile<Shape::kThreads, Shape::kQueries, Shape::kChunks>(
      op.query(batch) + first * op.query_stride(), op.query_stride(), op.rows() - first, index(Op::kHead),
      in_rows(query_tile, Shape::kPitch));
  fill(0);

  RunningSoftmax<Op, Shape::kValueHead> running(op, batch, first + warp * 16);
  running.find_horizon(), end = own.visible_keys(op);
  for (index key = 0; key < end; key += Shape::kKeys) {
    float bias[Shape::kKeys / 2];
    const bool is_visible = running.template read_bias<(Op::kLastKeys > 0)>(key, bias);
    wait_for_copies<0>();
    __syncthreads();  // past it, every warp has also left the stage that is filled next
    fill(key + Shape::kKeys);
    if (__any_sync(kWholeWarp, is_visible)) {
      const uint32_t queries = query_tile + warp * 16 * Shape::kPitch, keys = stage_of(key), values = keys + Shape::kKeys * Shape::kPitch;
      if constexpr (std::is_same_v<typename Op::Value, float>) add_block_of_floats<Op, Shape>(running, bias, queries, keys, values);
      else add_block(running, bias, queries, keys, values);
    }
  }
  running.finish();
}

template <class Op>
int attention_mma(const Context& context, const Op& op) {
  using Shape = AttentionShape<Op>;
  const Grid grid{QueryBlock<Op>::count(op), Shape::kThreads, Shape::kSharedBytes};
  return launch(context, spread_out(context, grid), attention_mma_kernel<Op>, op);
}

}  // namespace ait
