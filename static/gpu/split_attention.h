// Attention of few queries over many keys, which would otherwise leave most of the GPU idle.
//
// A block has up to kQueries queries that see the same keys, and several blocks share those keys out. A few neighbouring
// lanes have one key, with 16 bytes of it each. Every wave keeps a running softmax of its own. These are merged within
// each block and then between the blocks, in a fixed order, so every run gives the same bits.
#pragma once

#include "gpu/device.h"
#include "gpu/pack.h"

namespace ait {

constexpr int kSplitThreads = 256;
constexpr int kKeysAtOnce = 4;  // that a lane has on their way

// One column of a softmax over some of the keys.
struct Share {
  float sum, peak, total;
};

AIT_INLINE float exp_below_peak(float x, float peak) {
  const float exponent = x - (peak == -AIT_INFINITY ? 0.f : peak);
#ifdef __CUDA_ARCH__
  return __expf(exponent);
#else
  return expf(exponent);
#endif
}

template <int kMost, class ShareAt>
AIT_INLINE Share merged(int count, const ShareAt& share_at) {
  Share shares[kMost], result{0.f, -AIT_INFINITY, 0.f};
#pragma unroll
  for (int i = 0; i < kMost; ++i) shares[i] = i < count ? share_at(i) : result;
#pragma unroll
  for (int i = 0; i < kMost; ++i) result.peak = fmaxf(result.peak, shares[i].peak);
#pragma unroll
  for (int i = 0; i < kMost; ++i) {
    const float factor = exp_below_peak(shares[i].peak, result.peak);
    result.sum += shares[i].sum * factor, result.total += shares[i].total * factor;
  }
  return result;
}

template <class Op>
struct SplitShape {
  static constexpr int kPerLane = 16 / sizeof(typename Op::Key), kWaves = kSplitThreads / kWave;
  static constexpr int kLanesNeeded = (Op::kHead > Op::kValueHead ? Op::kHead : Op::kValueHead) / kPerLane;
  static constexpr int kLanes = kLanesNeeded > 16 ? 32 : kLanesNeeded > 8 ? 16 : kLanesNeeded > 4 ? 8 : 4;  // of one key
  static constexpr int kWaveKeys = kWave / kLanes, kResults = Op::kQueries * Op::kValueHead;
};

// A block's queries. They are numbered by row and then by head, within the batches that have the same keys.
template <class Op>
class Queries {
  using index = typename Op::index;

 public:
  static AIT_SHARED_INLINE index blocks_in_group(const Op& op) { return ceil_div<index>(op.rows() * Op::kGroup, Op::kQueries); }
  static int64_t blocks(const Op& op) { return int64_t(op.batches() / Op::kGroup) * blocks_in_group(op); }

  AIT_INLINE Queries(const Op& op, index number)
      : op_(op),
        first_batch_(index_div(number, blocks_in_group(op)) * Op::kGroup),
        first_(index_mod(number, blocks_in_group(op)) * Op::kQueries) {}

  // One that does not exist repeats the last.
  AIT_INLINE bool exists(int query) const { return first_ + query < op_.rows() * Op::kGroup; }
  AIT_INLINE index batch(int query) const { return first_batch_ + number(query) % Op::kGroup; }
  AIT_INLINE index row(int query) const { return number(query) / Op::kGroup; }

  AIT_INLINE void finish(int query, int column, const Share& whole) const {
    typename Op::Packs in;
    op_.load(batch(query), row(query), column, in);
    const float result = whole.total == 0.f ? 0.f : whole.sum / whole.total;
    op_.finish(batch(query), row(query), column, in, &result, nullptr);
  }

 private:
  AIT_INLINE index number(int query) const { return index_min<index>(first_ + query, op_.rows() * Op::kGroup - 1); }

  const Op& op_;
  const index first_batch_, first_;
};

// A wave's keys lie evenly among those of the others, so that all have as many whatever the cache holds.
template <class Op, class Shape = SplitShape<Op>>
class WaveSoftmax {
  using index = typename Op::index;
  using Part = Pack<typename Op::Key, Shape::kPerLane>;
  static constexpr int kQueries = Op::kQueries, kKeys = kKeysAtOnce, kPerLane = Shape::kPerLane;

 public:
  AIT_INLINE WaveSoftmax(const Op& op, const Queries<Op>& queries, int split, int splits)
      : op_(op),
        queries_(queries),
        keys_(op.key(queries.batch(0)) + index_min(column(), Op::kHead - kPerLane)),
        values_(op.value(queries.batch(0)) + index_min(column(), Op::kValueHead - kPerLane)),
        first_((split * Shape::kWaves + threadIdx.x / kWave) * Shape::kWaveKeys),
        spacing_(splits * Shape::kWaves * Shape::kWaveKeys) {}

  AIT_INLINE void prefetch_first_keys() const { prefetch_keys(first_, op_.keys()); }

  // The first keys are loaded before it is known how many there are.
  AIT_INLINE void run() {
    Part keys[kKeys], values[kKeys];
    load(first_, op_.keys(), keys, values);
    const index end = read_queries();
    for (index key = first_; key < end;) {
      const index next = key + kKeys * spacing_;
      prefetch_keys(next, end);
      add(key, end, keys, values);
      if ((key = next) < end) load(key, end, keys, values);
    }
  }

  AIT_INLINE void store(float (&to)[kQueries][Op::kValueHead + 2]) {
#pragma unroll
    for (int query = 0; query < kQueries; ++query) {
      const float total = across_keys(totals_[query]);
      if (threadIdx.x % kWave == 0) to[query][Op::kValueHead] = peaks_[query], to[query][Op::kValueHead + 1] = total;
#pragma unroll
      for (int i = 0; i < kPerLane; ++i) {
        const float sum = across_keys(sums_[query][i]);
        if (own_key() == 0 && column() < Op::kValueHead) to[query][column() + i] = sum;
      }
    }
  }

 private:
  static AIT_INLINE int column() { return threadIdx.x % Shape::kLanes * kPerLane; }
  static AIT_INLINE int own_key() { return threadIdx.x % kWave / Shape::kLanes; }

  static AIT_INLINE float across_keys(float value) {
#pragma unroll
    for (int distance = Shape::kLanes; distance < kWave; distance *= 2) value += shuffle_xor(value, distance);
    return value;
  }

  // Returns how many keys any of them sees.
  AIT_INLINE index read_queries() {
    index end = 0;
#pragma unroll
    for (int query = 0; query < kQueries; ++query) {
      const index batch = queries_.batch(query), row = queries_.row(query);
      Part part;
      part.load(op_.query(batch) + row * op_.query_stride() + index_min(column(), Op::kHead - kPerLane));
#pragma unroll
      for (int i = 0; i < kPerLane; ++i) own_[query][i] = widen(part[i]);
      if constexpr (Op::kHasHorizon) ends_[query] = op_.horizon(batch, row);
      else ends_[query] = op_.keys();
      end = index_max(end, ends_[query]), peaks_[query] = -AIT_INFINITY;
    }
    return end;
  }

  AIT_INLINE void prefetch_keys(index first, index end) const {
#pragma unroll
    for (int i = 0; i < kKeys; ++i) {
      const index key = first + i * spacing_ + own_key();
      if (key < end && threadIdx.x % 2 == 0) prefetch_line(keys_ + key * op_.key_stride()), prefetch_line(values_ + key * op_.value_stride());
    }
  }

  AIT_INLINE void load(index first, index end, Part (&keys)[kKeys], Part (&values)[kKeys]) const {
#pragma unroll
    for (int i = 0; i < kKeys; ++i) {
      const index key = index_min<index>(first + i * spacing_ + own_key(), end - 1);
      keys[i].load(keys_ + key * op_.key_stride()), values[i].load(values_ + key * op_.value_stride());
    }
  }

  AIT_INLINE float score(int query, index key, const Part& part) const {
    float product = 0.f;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) product += own_[query][i] * widen(part[i]);
    if (Shape::kLanes * kPerLane > Op::kHead && column() >= Op::kHead) product = 0.f;
#pragma unroll
    for (int distance = 1; distance < Shape::kLanes; distance *= 2) product += shuffle_xor(product, distance);
    const index batch = queries_.batch(query), row = queries_.row(query), column = index_min<index>(key, op_.keys() - 1);
    float bias;
    if constexpr (Op::kHasHorizon) bias = op_.bias_within_horizon(batch, row, column);
    else bias = op_.bias(batch, row, column);
    return key < ends_[query] ? product * Op::kScale + bias : -AIT_INFINITY;
  }

  AIT_INLINE void add(index first, index end, const Part (&keys)[kKeys], Part (&values)[kKeys]) {
#pragma unroll
    for (int i = 0; i < kKeys; ++i) {  // what lies past the end may be anything
      if (first + i * spacing_ + own_key() >= end) values[i] = Part();
    }
#pragma unroll
    for (int query = 0; query < kQueries; ++query) {
      float scores[kKeys], peak = peaks_[query];
#pragma unroll
      for (int i = 0; i < kKeys; ++i) peak = fmaxf(peak, scores[i] = score(query, first + i * spacing_ + own_key(), keys[i]));
#pragma unroll
      for (int distance = Shape::kLanes; distance < kWave; distance *= 2) peak = fmaxf(peak, shuffle_xor(peak, distance));
      const float shrink = exp_below_peak(peaks_[query], peak);
      peaks_[query] = peak, totals_[query] *= shrink;
#pragma unroll
      for (int j = 0; j < kPerLane; ++j) sums_[query][j] *= shrink;
#pragma unroll
      for (int i = 0; i < kKeys; ++i) {
        const float weight = exp_below_peak(scores[i], peak);
        totals_[query] += weight;
#pragma unroll
        for (int j = 0; j < kPerLane; ++j) sums_[query][j] += weight * widen(values[i][j]);
      }
    }
  }

  const Op& op_;
  const Queries<Op>& queries_;
  const typename Op::Key *const keys_, *const values_;
  const index first_, spacing_;
  index ends_[kQueries];
  float own_[kQueries][kPerLane], peaks_[kQueries], totals_[kQueries] = {}, sums_[kQueries][kPerLane] = {};
};

// Blocks leave their shares in memory, and a second kernel merges those.
template <class Op>
struct ThroughMemory {
  static constexpr bool kIsCluster = false;

  static AIT_INLINE void begin() {}

  template <class ShareAt>
  static AIT_INLINE void pass_on(const Op& op, const Queries<Op>& queries, int split, int, const ShareAt& share_at) {
    for (int result = threadIdx.x; result < SplitShape<Op>::kResults; result += kSplitThreads) {
      const int query = result / Op::kValueHead, column = result % Op::kValueHead;
      if (!queries.exists(query)) break;
      const Share share = share_at(query, column);
      float* to = place(op, queries, query, split);
      to[column] = share.sum;
      if (column == 0) to[Op::kValueHead] = share.peak, to[Op::kValueHead + 1] = share.total;
    }
  }

  static AIT_INLINE float* place(const Op& op, const Queries<Op>& queries, int query, int split) {
    return op.shares() + ((queries.batch(query) * op.rows() + queries.row(query)) * Op::kMostSplits + split) * (Op::kValueHead + 2);
  }
};

template <class Op>
__global__ __launch_bounds__(kSplitThreads) void merging_kernel(const Op op, const int splits) {
  let_next_kernel_start();
  const Queries<Op> queries(op, blockIdx.x);
  wait_for_earlier_kernels();
  for (int result = threadIdx.x; result < SplitShape<Op>::kResults; result += kSplitThreads) {
    const int query = result / Op::kValueHead, column = result % Op::kValueHead;
    if (!queries.exists(query)) break;
    queries.finish(query, column, merged<Op::kMostSplits>(splits, [&](int split) {
      const float* from = ThroughMemory<Op>::place(op, queries, query, split);
      return Share{from[column], from[Op::kValueHead], from[Op::kValueHead + 1]};
    }));
  }
}

template <class Exchange, class Op, class Shape = SplitShape<Op>>
__global__ __launch_bounds__(kSplitThreads, Op::kQueries > 2 ? 1 : 2) void split_attention_kernel(const Op op, const int splits) {
  __shared__ float waves_shares[Shape::kWaves][Op::kQueries][Op::kValueHead + 2];
  let_next_kernel_start();
  if (splits > 1) Exchange::begin();
  const int split = blockIdx.x % splits;
  const Queries<Op> queries(op, blockIdx.x / splits);
  WaveSoftmax<Op> softmax(op, queries, split, splits);
  softmax.prefetch_first_keys();
  wait_for_earlier_kernels();
  softmax.run();
  softmax.store(waves_shares[threadIdx.x / kWave]);
  __syncthreads();

  const auto share_at = [&](int query, int column) {
    return merged<Shape::kWaves>(Shape::kWaves, [&](int wave) {
      const float* from = waves_shares[wave][query];
      return Share{from[column], from[Op::kValueHead], from[Op::kValueHead + 1]};
    });
  };
  if (splits > 1) return Exchange::pass_on(op, queries, split, splits, share_at);
  for (int result = threadIdx.x; result < Shape::kResults; result += kSplitThreads) {
    const int query = result / Op::kValueHead, column = result % Op::kValueHead;
    if (queries.exists(query)) queries.finish(query, column, share_at(query, column));
  }
}

template <template <class> class Exchange, class Op>
int split_attention(const Context& context, const Op& op) {
  constexpr int kBlockKeys = SplitShape<Op>::kWaves * SplitShape<Op>::kWaveKeys * kKeysAtOnce;
  const int64_t blocks = Queries<Op>::blocks(op);
  int splits = 1;
  while (splits < Op::kMostSplits && 2 * splits * blocks <= context.multiprocessors && splits * kBlockKeys < op.keys())
    splits *= 2;
  Grid grid{blocks * splits, kSplitThreads, 0, Exchange<Op>::kIsCluster ? splits : 1};
  grid.overlaps_its_like = true;
  const int error = launch(context, grid, split_attention_kernel<Exchange<Op>, Op>, op, splits);
  if constexpr (!Exchange<Op>::kIsCluster) {
    if (!error && splits > 1) return launch(context, {blocks, kSplitThreads}, merging_kernel<Op>, op, splits);
  }
  return error;
}

}  // namespace ait
