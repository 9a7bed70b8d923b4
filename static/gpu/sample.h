// One block draws each row's token.
#pragma once

#include "gpu/device.h"
#include "kernels/sampling.h"

namespace ait {

constexpr int kSamplingThreads = 1024;

template <class Op>
class OneBlock {
  using index = typename Op::index;

 public:
  AIT_INLINE OneBlock(const Op& op, index row) : op_(op), row_(row) {}

  // Where few tokens can be drawn, each thread notes its greatest logits, so that later passes read little.
  AIT_INLINE Best peak(float count) {
    if (count <= kSamplingThreads / 2) return note_greatest(), best_in_block(first_);
    for_own_logits([&](index column, float logit) {
      if (logit > first_.value) first_ = {logit, int32_t(column)};
    });
    return best_in_block(first_);
  }

  template <class Matters, class Value>
  AIT_INLINE Best best(const Matters& matters, const Value& value_at) const {
    Best own{-AIT_INFINITY, 0};
    for_own_columns(matters, [&](index column) { own = better(own, {value_at(column), int32_t(column)}); });
    return best_in_block(own);
  }

  template <class Matters, class Part>
  AIT_INLINE Tally tally(const Matters& matters, const Part& part_at) const {
    Tally own{0.f, 0.f};
    for_own_columns(matters, [&](index column) { own = sum(own, part_at(column)); });
    return across_block(own, [](Tally a, Tally b) { return sum(a, b); });
  }

  // The threads whose first lies above a value are no more than the logits that do.
  AIT_INLINE float below_first(float count, float low, float high) const {
    if (!has_notes_) return -AIT_INFINITY;
    float found = -AIT_INFINITY;
    for (int step = 0; step < kMostBisections; ++step) {
      const float middle = low + (high - low) / 2;
      const float threads = __syncthreads_count(first_.value > middle);
      if (threads < count) high = middle;
      else found = low = middle;
      if (threads >= count && threads <= 1.5f * count) break;
    }
    return found;
  }

 private:
  static constexpr int kMostBisections = 12;
  static constexpr int kBatch = 16;  // of logits that a thread requests before it uses any

  static AIT_INLINE Best better(Best a, Best b) { return (b.value > a.value) | ((b.value == a.value) & (b.column < a.column)) ? b : a; }
  static AIT_INLINE Best best_in_block(Best own) { return across_block(own, [](Best a, Best b) { return better(a, b); }); }
  static AIT_INLINE Tally sum(Tally a, Tally b) { return {a.count + b.count, a.mass + b.mass}; }

  template <class Function>
  AIT_INLINE void for_own_logits(const Function& function) const {
    constexpr int kInBatch = kBatch * kSamplingThreads;
    index start = 0;
    for (; start + kInBatch <= op_.columns(); start += kInBatch) for_batch</*kMayOverhang=*/false>(start + threadIdx.x, function);
    if (start < op_.columns()) for_batch<true>(start + threadIdx.x, function);
  }

  template <bool kMayOverhang, class Function>
  AIT_INLINE void for_batch(index first, const Function& function) const {
    const auto exists = [&](int i) { return !kMayOverhang || first + i * kSamplingThreads < op_.columns(); };
    float logits[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) logits[i] = op_.logit(row_, exists(i) ? first + i * kSamplingThreads : 0);
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (exists(i)) function(first + i * kSamplingThreads, logits[i]);
    }
  }

  AIT_INLINE void note_greatest() {
    third_ = -AIT_INFINITY;
    for_own_logits([&](index column, float logit) {
      const Best next{logit, int32_t(column)};
      const bool is_first = logit > first_.value, is_second = logit > second_.value;
      third_ = is_second ? second_.value : fmaxf(third_, logit);
      second_ = is_first ? first_ : is_second ? next : second_;
      first_ = is_first ? next : first_;
    });
    has_notes_ = true;
  }

  template <class Matters, class Function>
  AIT_INLINE void for_own_columns(const Matters& matters, const Function& function) const {
    if (has_notes_ && !matters(third_)) {
      if (matters(first_.value)) function(first_.column);
      if (matters(second_.value)) function(second_.column);
      return;
    }
    for_own_logits([&](index column, float logit) {
      if (matters(logit)) function(column);
    });
  }

  // Among aligned groups of so many lanes.
  template <int kLanes, class Pair, class Combine>
  static AIT_INLINE Pair across_lanes(Pair own, const Combine& combine) {
#pragma unroll
    for (int distance = kLanes / 2; distance; distance /= 2) {
      const auto [first, second] = own;
      own = combine(own, Pair{shuffle_xor(first, distance), shuffle_xor(second, distance)});
    }
    return own;
  }

  template <class Pair, class Combine>
  static AIT_INLINE Pair across_block(Pair own, const Combine& combine) {
    constexpr int kWaves = kSamplingThreads / kWave;
    __shared__ Pair waves[kWaves];
    own = across_lanes<kWave>(own, combine);
    __syncthreads();
    if (threadIdx.x % kWave == 0) waves[threadIdx.x / kWave] = own;
    __syncthreads();
    return across_lanes<kWaves>(waves[threadIdx.x % kWaves], combine);
  }

  const Op& op_;
  const index row_;
  bool has_notes_ = false;
  Best first_{-AIT_INFINITY, 0}, second_{-AIT_INFINITY, 0};
  float third_ = 0.f;
};

template <class Op>
__global__ __launch_bounds__(kSamplingThreads) void sample_kernel(const Op op) {
  let_next_kernel_start();
  wait_for_earlier_kernels();
  const int32_t token = Sampler<Op, OneBlock<Op>>(op, blockIdx.x).draw();
  if (threadIdx.x == 0) op.tokens()[blockIdx.x] = token;
}

template <class Op>
int sample(const Context& context, const Op& op) {
  return launch(context, {op.rows(), kSamplingThreads}, sample_kernel<Op>, op);
}

}  // namespace ait
