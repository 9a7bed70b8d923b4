// Attention by blocks of keys with a running softmax, so that the scores never reach memory.
// Each warp has 16 queries. The mask is an expression, and a block that it rules out is skipped.
#pragma once

#include "cuda/mma.cuh"
#include "gpu/tiles.h"

namespace ait {

template <class Op>
struct AttentionShape {
  static constexpr int kQueries = Op::kQueries, kKeys = Op::kKeys, kThreads = 2 * kQueries;
  static constexpr int kHead = (Op::kHead + 15) / 16 * 16, kValueHead = (Op::kValueHead + 15) / 16 * 16;
  // In bytes. The extra 16 put eight rows in different banks.
  static constexpr int kPitch = 2 * kHead + 16, kValuePitch = 2 * kValueHead + 16;
  static constexpr int kStageBytes = kKeys * (kPitch + kValuePitch), kSharedBytes = kQueries * kPitch + 2 * kStageBytes;
};

template <class Combine>
AIT_INLINE float across_quad(float value, const Combine& combine) {
  value = combine(value, __shfl_xor_sync(kWholeWarp, value, 1));
  return combine(value, __shfl_xor_sync(kWholeWarp, value, 2));
}

// A thread's element i of a warp's matrix is in its line i / 2 % 2, and in column i / 4 * 8 + lane % 4 * 2 + i % 2.
template <class Op, class Shape = AttentionShape<Op>>
struct RunningAttention {
  using T = typename Op::Value;
  float sums[Shape::kValueHead / 2] = {};
  float peaks[2] = {-AIT_INFINITY, -AIT_INFINITY};
  float totals[2] = {};  // of this thread's columns

  // `scores` comes with the bias in it.
  AIT_INLINE void add_block(float (&scores)[Shape::kKeys / 2], uint32_t queries, uint32_t keys, uint32_t values) {
    const int lane = threadIdx.x % 32;
    float products[Shape::kKeys / 2] = {};
#pragma unroll
    for (int k = 0; k < Shape::kHead; k += 16) {
      uint32_t a[4], b[4];
      load_matrices(a, queries + lane % 16 * Shape::kPitch + (k + lane / 16 * 8) * 2);
#pragma unroll
      for (int key = 0; key < Shape::kKeys; key += 16) {
        load_matrices(b, keys + (key + lane / 16 * 8 + lane % 8) * Shape::kPitch + (k + lane / 8 % 2 * 8) * 2);
        mma_pair<T>(products + key / 2, a, b);
      }
    }
#pragma unroll
    for (int i = 0; i < Shape::kKeys / 2; ++i) scores[i] += products[i] * Op::kScale;
    weigh(scores, 0);
    weigh(scores, 1);
#pragma unroll
    for (int key = 0; key < Shape::kKeys; key += 16) {
      uint32_t a[4], b[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) a[i] = narrow_pair(T(), scores[key / 2 + 2 * i], scores[key / 2 + 2 * i + 1]);
#pragma unroll
      for (int column = 0; column < Shape::kValueHead; column += 16) {
        load_transposed_matrices(b, values + (key + lane % 16) * Shape::kValuePitch + (column + lane / 16 * 8) * 2);
        mma_pair<T>(sums + column / 2, a, b);
      }
    }
  }

  // Turns a line of scores into weights, and shrinks what earlier blocks gave to match.
  AIT_INLINE void weigh(float (&scores)[Shape::kKeys / 2], int line) {
    float top = peaks[line];
#pragma unroll
    for (int i = 2 * line; i < Shape::kKeys / 2; i += 4) top = fmaxf(top, fmaxf(scores[i], scores[i + 1]));
    top = across_quad(top, [](float a, float b) { return fmaxf(a, b); });
    const float shift = top == -AIT_INFINITY ? 0.f : top, shrink = fast_exp(peaks[line] - shift);
    peaks[line] = top;
    totals[line] *= shrink;
#pragma unroll
    for (int i = 2 * line; i < Shape::kKeys / 2; i += 4) {
      scores[i] = fast_exp(scores[i] - shift), scores[i + 1] = fast_exp(scores[i + 1] - shift);
      totals[line] += scores[i] + scores[i + 1];
    }
#pragma unroll
    for (int i = 2 * line; i < Shape::kValueHead / 2; i += 4) sums[i] *= shrink, sums[i + 1] *= shrink;
  }
};

template <class Op, class Shape = AttentionShape<Op>>
__global__ __launch_bounds__(Shape::kThreads) void attention_kernel(const Op op) {
  using index = typename Op::index;
  const uint32_t query_tile = shared_memory(), ring = query_tile + Shape::kQueries * Shape::kPitch;
  let_next_kernel_start();

  const index blocks = ceil_div(op.rows(), Shape::kQueries), batch = index_div<index>(blockIdx.x, blocks);
  const index first = (blockIdx.x - batch * blocks) * Shape::kQueries;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const index row = first + warp * 16 + lane / 4;
  const auto in_rows = [](uint32_t tile, int pitch) {
    return [=](int row, int chunk) { return tile + row * pitch + chunk * 16; };
  };
  const auto stage_of = [&](index key) -> uint32_t { return ring + key / Shape::kKeys % 2 * Shape::kStageBytes; };
  const auto fill = [&](index key) {
    if (key < op.keys()) {
      copy_tile<Shape::kThreads, Shape::kKeys, Shape::kHead / 8>(
          op.key(batch) + key * op.key_stride(), op.key_stride(), op.keys() - key, index(Op::kHead),
          in_rows(stage_of(key), Shape::kPitch));
      copy_tile<Shape::kThreads, Shape::kKeys, Shape::kValueHead / 8>(
          op.value(batch) + key * op.value_stride(), op.value_stride(), op.keys() - key, index(Op::kValueHead),
          in_rows(stage_of(key) + Shape::kKeys * Shape::kPitch, Shape::kValuePitch));
    }
    commit_copies();
  };

  wait_for_earlier_kernels();
  copy_tile<Shape::kThreads, Shape::kQueries, Shape::kHead / 8>(
      op.query(batch) + first * op.query_stride(), op.query_stride(), op.rows() - first, index(Op::kHead),
      in_rows(query_tile, Shape::kPitch));
  fill(0);

  RunningAttention<Op> running;
  for (index key = 0; key < op.keys(); key += Shape::kKeys) {
    if (key) __syncthreads();  // every warp has left the stage that is filled next
    fill(key + Shape::kKeys);
    float scores[Shape::kKeys / 2];
    bool is_visible = false;
#pragma unroll
    for (int i = 0; i < Shape::kKeys / 2; ++i) {
      const index column = key + i / 4 * 8 + lane % 4 * 2 + i % 2;
      const float bias =
          op.bias(batch, index_min<index>(row + i / 2 % 2 * 8, op.rows() - 1), index_min<index>(column, op.keys() - 1));
      scores[i] = column < op.keys() ? bias : -AIT_INFINITY;
      is_visible |= scores[i] != -AIT_INFINITY;
    }
    wait_for_copies<1>();
    __syncthreads();
    if (first + warp * 16 < op.rows() && __any_sync(kWholeWarp, is_visible)) {
      running.add_block(scores, query_tile + warp * 16 * Shape::kPitch, stage_of(key),
                        stage_of(key) + Shape::kKeys * Shape::kPitch);
    }
  }

#pragma unroll
  for (int line = 0; line < 2; ++line) {
    const float total = across_quad(running.totals[line], [](float a, float b) { return a + b; });
    const float factor = total == 0.f ? 0.f : 1.f / total;
#pragma unroll
    for (int i = 2 * line; i < Shape::kValueHead / 2; i += 4) {
      const index column = i / 4 * 8 + lane % 4 * 2;
      Run<Op, 2> run;
      run.load(op, batch, row + line * 8, column);
      run.finish(op, batch, row + line * 8, column, {running.sums[i] * factor, running.sums[i + 1] * factor});
    }
  }
}

template <class Op>
int attention(const Context& context, const Op& op) {
  using Shape = AttentionShape<Op>;
  const Grid grid{int64_t(op.batches()) * ceil_div(op.rows(), Shape::kQueries), Shape::kThreads, Shape::kSharedBytes};
  return launch(context, grid, attention_kernel<Op>, op);
}

}  // namespace ait
