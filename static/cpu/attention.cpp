// Attention by blocks of keys with a running softmax, so that the scores never leave the cache.
// A block's bias comes first, and the keys at its end that no query sees are left out.
#include "cpu/anchors.h"
#include "cpu/products.h"
#include "cpu/vectors.h"

namespace ait {
namespace {

constexpr int64_t kMostQueries = 144, kMostKeys = 256, kMostHead = 256;
constexpr int64_t kRowsAtOnce = 16;  // of the softmax, whose steps overlap only between rows

struct Scratch {
  float packed[kMostHead * kPanel];  // one panel of keys or of values
  float scores[kMostQueries * (kMostKeys + 16)], biases[kMostQueries * (kMostKeys + 16)];
  float sums[kMostQueries * kMostHead];
  float peaks[kMostQueries];
  float totals[kMostQueries][kVectorLanes];  // whose lanes are added at the end
};
static_assert(sizeof(Scratch) <= kScratchFloats * sizeof(float));

// Returns how many keys there are up to the last that any row sees, and hides the rest of that key's vector.
int64_t visible_keys(float* biases, int64_t stride, int64_t rows, int64_t keys) {
  int64_t count = 0;
  for (int64_t row = rows - 1; row >= 0; --row) {
    int64_t end = keys;
    while (end > count && biases[row * stride + end - 1] == -AIT_INFINITY) --end;
    count = end;
  }
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t key = keys; key % kVectorLanes; ++key) biases[row * stride + key] = -AIT_INFINITY;
  }
  return count;
}

AIT_INLINE void scale_row(float* row, int64_t count, float factor) {
  for (int64_t i = 0; i < count; i += kVectorLanes) put(row + i, vector_at(row + i) * factor);
}

// One task's queries against all the keys.
class QueryBlock {
 public:
  QueryBlock(const Attention& attention, int64_t batch, int64_t first, int64_t queries, Scratch& scratch)
      : attention_(attention), scratch_(scratch), batch_(batch), first_(first),
        queries_(rows_of(attention.query, attention.queries, attention.head).part(first, queries)),
        keys_(rows_of(attention.key, attention.keys, attention.head)),
        values_(rows_of(attention.value, attention.keys, attention.value_head)),
        width_(ceil_div(attention.value_head, kPanel) * kPanel), stride_(attention.most_keys + 16) {}

  void run() {
    const int64_t rows = queries_.count, bias_rows = attention_.queries_share_bias ? 1 : rows, most = attention_.most_keys;
    for (int64_t row = 0; row < rows; ++row) scratch_.peaks[row] = -AIT_INFINITY, put(scratch_.totals[row], Vector{});
    for (int64_t key = 0; key < keys_.count; key += most) {
      int64_t keys = index_min(most, keys_.count - key);
      attention_.fill_bias(attention_.op, {batch_, first_, bias_rows, key, keys}, scratch_.biases, stride_);
      if (!(keys = visible_keys(scratch_.biases, stride_, bias_rows, keys))) continue;
      const Rows values = values_.part(key, keys), next_keys = keys_.part(key + keys, most);
      score(queries_, keys_.part(key, keys), scratch_.scores, stride_, scratch_.packed);
      for (int64_t row = 0; row < rows; row += kRowsAtOnce) weigh(row, index_min(row + kRowsAtOnce, rows), values, next_keys);
      add_weighted({scratch_.scores, stride_, rows, keys}, values, scratch_.sums, width_, has_sums_, scratch_.packed);
      has_sums_ = true;
    }
    for (int64_t row = 0; row < rows; ++row) {
      const float total = total_of(vector_at(scratch_.totals[row]));
      if (has_sums_) scale_row(sums(row), values_.length, total == 0.f ? 0.f : 1.f / total);
      else __builtin_memset(sums(row), 0, width_ * sizeof(float));
    }
    attention_.finish(attention_.op, {batch_, first_, rows, 0, values_.length}, scratch_.sums, width_);
  }

 private:
  Rows rows_of(const Operand& operand, int64_t count, int64_t length) const {
    return {static_cast<const float*>(operand.start(attention_.op, batch_)), operand.stride, count, length};
  }

  float* scores(int64_t row) const { return scratch_.scores + row * stride_; }
  float* sums(int64_t row) const { return scratch_.sums + row * width_; }

  // Turns some rows of products into weights, and shrinks the earlier blocks' sums to match. Meanwhile their share of
  // the values and the next keys comes into L2. A NaN may be missed as the peak, but it reaches the total.
  void weigh(int64_t begin, int64_t end, const Rows values, const Rows next_keys) {
    const auto larger = [](Vector a, Vector b) AIT_LAMBDA { return a > b ? a : b; };
    const int64_t count = ceil_div(values.count, kVectorLanes) * kVectorLanes;
    const int64_t share = queries_.count < kRowsAtOnce ? 0 : ceil_div(values.count, queries_.count);
    const float scale = attention_.scale;
    float tops[kRowsAtOnce], shifts[kRowsAtOnce], shrinks[kRowsAtOnce];
    for (int64_t row = begin; row < end; ++row) {
      float* line = scores(row);
      const float* biases = scratch_.biases + (attention_.queries_share_bias ? 0 : row * stride_);
      Vector top = Vector{} + scratch_.peaks[row];
      for (int64_t key = 0; key < count; key += kVectorLanes) {
        const Vector biased = vector_at(line + key) * scale + vector_at(biases + key);
        put(line + key, biased), top = larger(biased, top);
      }
      tops[row - begin] = across(top, larger);
    }
    float* peaks = scratch_.peaks + begin;
#pragma omp simd
    for (int64_t i = 0; i < end - begin; ++i) {
      shifts[i] = tops[i] == -AIT_INFINITY ? 0.f : tops[i];
      shrinks[i] = peaks[i] == -AIT_INFINITY ? 0.f : quick_exp2((peaks[i] - shifts[i]) * kLog2E);
      peaks[i] = tops[i];
    }
    for (int64_t row = begin; row < end; ++row) {
      values.prefetch(row * share, (row + 1) * share), next_keys.prefetch(row * share, (row + 1) * share);
      const float shift = shifts[row - begin], shrink = shrinks[row - begin];
      float* line = scores(row);
      Vector totals = vector_at(scratch_.totals[row]) * shrink;
      for (int64_t key = 0; key < count; key += kVectorLanes) {
#pragma omp simd
        for (int lane = 0; lane < kVectorLanes; ++lane) line[key + lane] = quick_exp2((line[key + lane] - shift) * kLog2E);
        totals += vector_at(line + key);
      }
      put(scratch_.totals[row], totals);
      if (has_sums_ && shrink != 1.f) scale_row(sums(row), values.length, shrink);
    }
  }

  const Attention& attention_;
  Scratch& scratch_;
  const int64_t batch_, first_;
  const Rows queries_, keys_, values_;
  const int64_t width_, stride_;  // of the sums; of the scores and biases
  bool has_sums_ = false;
};

}  // namespace

void run(const Context& context, const Attention& attention) {
  const int64_t queries = attention.queries;
  int64_t blocks = ceil_div(queries, attention.most_queries);
  while (attention.batches * blocks < 2 * context.threads && blocks * 32 < queries) ++blocks;
  parallel_for(context, attention.batches * blocks, [&](int64_t task, float* scratch) {
    const int64_t first = queries * (task % blocks) / blocks, end = queries * (task % blocks + 1) / blocks;
    QueryBlock(attention, task / blocks, first, end - first, *reinterpret_cast<Scratch*>(scratch)).run();
  });
}

}  // namespace ait
