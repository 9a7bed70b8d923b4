// Attention on the matrix cores, by steps of keys with a running softmax. Each wave has 16 queries.
//
// A lane has one query, and as its scores one chunk of a step's keys. That is just what it must bring to the
// product with the values, so the weights never leave its registers. LDS holds two steps, the values transposed.
#pragma once

#include "gpu/tiles.h"
#include "rocm/mfma.h"

namespace ait {

constexpr int kAttentionThreads = 256, kAttentionQueries = 64, kAmongQuarters = 0b110000;

// One step's keys and values, on their way from memory through registers to LDS.
template <class Op>
class AttentionStage {
  using index = typename Op::index;
  using T = typename Op::Value;

 public:
  static constexpr int kKeys = kPerStep<T>;
  static constexpr int kHeadSteps = (Op::kHead + kKeys - 1) / kKeys, kValueTiles = (Op::kValueHead + 15) / 16;
  // A gap after each row avoids bank conflicts. The largest heads leave no room for it.
  static constexpr int kGap = 2 * 16 * (kKeys * (4 * kHeadSteps + 1) + 16 * kValueTiles * 5) <= AIT_SHARED_BYTES;

  struct Shared {
    Chunk keys[kKeys][4 * kHeadSteps + kGap];
    Chunk values[16 * kValueTiles][4 + kGap];
  };
  static_assert(2 * sizeof(Shared) <= AIT_SHARED_BYTES);

  AIT_INLINE void load(const Op& op, index batch, index first) {
    const index key = first + own_key();
#pragma unroll
    for (int pass = 0; pass < kKeyPasses; ++pass) {
      keys_[pass] = Chunk{};
      if (key < op.keys()) keys_[pass] = load_chunk(op.key(batch) + key * op.key_stride(), start_of(pass), Op::kHead);
    }
#pragma unroll
    for (int pass = 0; pass < kValuePasses; ++pass) {
      values_[pass] = Chunk{};
      if (key < op.keys())
        values_[pass] = load_chunk(op.value(batch) + key * op.value_stride(), start_of(pass), Op::kValueHead);
    }
  }

  AIT_INLINE void store(Shared& to) const {
#pragma unroll
    for (int pass = 0; pass < kKeyPasses; ++pass) {
      const int row = kKeys > 16 ? interleaved(own_key()) : own_key();
      if (start_of(pass) < kHeadSteps * kKeys) to.keys[row][start_of(pass) / kPerChunk<T>] = keys_[pass];
    }
#pragma unroll
    for (int pass = 0; pass < kValuePasses; ++pass) {
      if (start_of(pass) >= 16 * kValueTiles) continue;
      const auto elements = bit_cast<Unpacked<T>>(values_[pass]);
#pragma unroll
      for (int i = 0; i < kPerChunk<T>; ++i) reinterpret_cast<T*>(to.values[start_of(pass) + i])[own_key()] = elements[i];
    }
  }

 private:
  static constexpr int kPerPass = kAttentionThreads / kKeys * kPerChunk<T>;  // elements of each row
  static constexpr int kKeyPasses = (kHeadSteps * kKeys + kPerPass - 1) / kPerPass;
  static constexpr int kValuePasses = (16 * kValueTiles + kPerPass - 1) / kPerPass;

  static AIT_INLINE int own_key() { return threadIdx.x % kKeys; }
  static AIT_INLINE int start_of(int pass) { return threadIdx.x / kKeys * kPerChunk<T> + pass * kPerPass; }

  Chunk keys_[kKeyPasses], values_[kValuePasses];
};

AIT_INLINE float narrow(float, float value) { return value; }
AIT_INLINE f16 narrow(f16, float value) { return to_float16(value); }
AIT_INLINE bf16 narrow(bf16, float value) { return to_bfloat16(value); }

template <class Op, class Stage = AttentionStage<Op>>
struct RunningAttention {
  using T = typename Op::Value;
  Chunk query[Stage::kHeadSteps];
  Sums sums[Stage::kValueTiles] = {};
  float peak = -AIT_INFINITY;
  float total = 0.f;  // of this lane's keys

  // `scores` comes with the bias in it.
  AIT_INLINE void add_step(float (&scores)[kPerChunk<T>], const typename Stage::Shared& tile) {
    const int line = threadIdx.x % 16, quarter = threadIdx.x / 16 % 4;
    float top = peak;
#pragma unroll
    for (int part = 0; part < Stage::kKeys / 16; ++part) {
      Sums products = {};
#pragma unroll
      for (int step = 0; step < Stage::kHeadSteps; ++step)
        mfma(T(), products, tile.keys[part * 16 + line][4 * step + quarter], query[step]);
#pragma unroll
      for (int i = 0; i < 4; ++i) top = maximum(top, scores[4 * part + i] += products[i] * Op::kScale);
    }
    top = across_lanes<kAmongQuarters>(Max(), top);
    const float shift = top == -AIT_INFINITY ? 0.f : top, shrink = exp(peak - shift);
    peak = top;
    total *= shrink;
    Unpacked<T> weights;
#pragma unroll
    for (int i = 0; i < kPerChunk<T>; ++i) {
      const float weight = exp(scores[i] - shift);
      total += weight;
      weights.set(i, narrow(T(), weight));
    }
#pragma unroll
    for (int number = 0; number < Stage::kValueTiles; ++number) {
      sums[number] *= shrink;
      mfma(T(), sums[number], tile.values[number * 16 + line][quarter], bit_cast<Chunk>(weights));
    }
  }
};

template <class Op, class Stage = AttentionStage<Op>>
__global__ __launch_bounds__(kAttentionThreads) void attention_kernel(const Op op) {
  using index = typename Op::index;
  constexpr int kOwn = kPerChunk<typename Op::Value>;
  __shared__ typename Stage::Shared tiles[2];

  const index blocks = ceil_div(op.rows(), kAttentionQueries), batch = index_div<index>(blockIdx.x, blocks);
  const index first = (blockIdx.x - batch * blocks) * kAttentionQueries + threadIdx.x / kWave * 16;
  const index row = first + threadIdx.x % 16, valid_row = index_min<index>(row, op.rows() - 1);
  const int quarter = threadIdx.x / 16 % 4;
  RunningAttention<Op> running;
#pragma unroll
  for (int step = 0; step < Stage::kHeadSteps; ++step)
    running.query[step] = load_chunk(op.query(batch) + valid_row * op.query_stride(), (4 * step + quarter) * kOwn, Op::kHead);

  Stage stage;
  stage.load(op, batch, 0);
  int half = 0;
  for (index key = 0; key < op.keys(); key += Stage::kKeys, half ^= 1) {
    stage.store(tiles[half]);
    __syncthreads();
    stage.load(op, batch, key + Stage::kKeys);
    if (first >= op.rows()) continue;
    float scores[kOwn];
    bool is_visible = false;
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      const index column = key + quarter * kOwn + i;
      const float bias = op.bias(batch, valid_row, index_min<index>(column, op.keys() - 1));
      scores[i] = column < op.keys() ? bias : -AIT_INFINITY;
      is_visible |= scores[i] != -AIT_INFINITY;
    }
    if (__any(is_visible)) running.add_step(scores, tiles[half]);
  }

  const float total = across_lanes<kAmongQuarters>(Sum(), running.total), factor = total == 0.f ? 0.f : 1.f / total;
#pragma unroll
  for (int number = 0; number < Stage::kValueTiles; ++number) {
    const Sums values = running.sums[number] * factor;
    Run<Op, 4> run;
    run.load(op, batch, row, number * 16 + quarter * 4);
    run.finish(op, batch, row, number * 16 + quarter * 4, {values[0], values[1], values[2], values[3]});
  }
}

template <class Op>
int attention(const Context& context, const Op& op) {
  const int64_t blocks = int64_t(op.batches()) * ceil_div(op.rows(), kAttentionQueries);
  return launch(context, {blocks, kAttentionThreads}, attention_kernel<Op>, op);
}

}  // namespace ait
