// Attention by blocks of keys with a running softmax, so that the scores never leave the cache.
// A block's bias comes first, and the keys at its end that no query sees are left out.
//
// With few queries, a task has those of all the heads that see the same keys, and several tasks share the keys out.
#include "cpu/anchors.h"
#include "cpu/products.h"
#include "cpu/widening.h"

namespace ait {
namespace {

constexpr int64_t kMostQueries = 144, kMostKeys = 256, kMostHead = 512;
constexpr int64_t kRowsAtOnce = 16;  // of the softmax, whose steps overlap only between rows
constexpr int64_t kMostSharedQueries = 16, kLeastSplitKeys = 96, kMostSplits = 8, kShareFloats = 8192;

struct Scratch {
  float packed[kMostHead * kPanel];  // one panel of keys or of values
  float scores[kMostQueries * (kMostKeys + 16)], biases[kMostQueries * (kMostKeys + 16)];
  float sums[kMostQueries * kMostHead];
  float queries[kMostQueries * kMostHead], widened[kMostKeys * kMostHead];  // where they cannot be read in place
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

// The same queries of several neighbouring batches, against some of the keys. Its rows are those of each batch in turn.
struct Part {
  int64_t batch, batches, query, queries, key, end;

  int64_t rows() const { return batches * queries; }
};

int64_t horizon_of(const Attention& attention, const Part& part) {
  int64_t end = 0;
  for (int64_t row = 0; row < part.rows(); ++row)
    end = index_max(end, attention.horizon(attention.op, part.batch + row / part.queries, part.query + row % part.queries));
  return end;
}

// One task's work.
class QueryBlock {
 public:
  QueryBlock(const Attention& attention, const Part& part, Scratch& scratch)
      : attention_(attention), scratch_(scratch), part_(part), queries_(gathered_queries()),
        width_(ceil_div(attention.value_head, kPanel) * kPanel), stride_(attention.most_keys + 16),
        shares_bias_(attention.queries_share_bias && part.batches == 1) {}

  void add_keys() {
    const int64_t rows = queries_.count, most = attention_.most_keys;
    for (int64_t row = 0; row < rows; ++row) scratch_.peaks[row] = -AIT_INFINITY, put(scratch_.totals[row], Vector{});
    for (int64_t key = part_.key; key < part_.end; key += most) {
      int64_t keys = index_min(most, part_.end - key);
      for (int64_t i = 0; i < part_.batches; ++i) {
        const Block block{part_.batch + i, part_.query, shares_bias_ ? 1 : part_.queries, key, keys};
        attention_.fill_bias(attention_.op, block, scratch_.biases + i * part_.queries * stride_, stride_);
      }
      if (!(keys = visible_keys(scratch_.biases, stride_, shares_bias_ ? 1 : rows, keys))) continue;
      score(queries_, as_floats(attention_.key, key, keys, attention_.head), scratch_.scores, stride_, scratch_.packed);
      const Rows values = as_floats(attention_.value, key, keys, attention_.value_head);
      const bool is_in_place = attention_.key.type == FloatType::kFloat32;
      const Rows next_keys = is_in_place ? as_floats(attention_.key, key + keys, index_min(most, part_.end - key - keys), attention_.head) : Rows{};
      for (int64_t row = 0; row < rows; row += kRowsAtOnce) weigh(row, index_min(row + kRowsAtOnce, rows), values, next_keys);
      add_weighted({scratch_.scores, stride_, rows, keys}, values, scratch_.sums, width_, has_sums_, scratch_.packed);
      has_sums_ = true;
    }
    if (!has_sums_) __builtin_memset(scratch_.sums, 0, rows * width_ * sizeof(float));
  }

  void finish() {
    for (int64_t row = 0; row < queries_.count; ++row) {
      const float total = total_of(vector_at(scratch_.totals[row]));
      scale_row(sums(row), attention_.value_head, total == 0.f ? 0.f : 1.f / total);
    }
    for (int64_t i = 0; i < part_.batches; ++i)
      attention_.finish(attention_.op, {part_.batch + i, part_.query, part_.queries, 0, attention_.value_head}, sums(i * part_.queries), width_);
  }

  // For each row: its sums, its peak and its total.
  void store_share(float* to) const {
    const int head = attention_.value_head;
    for (int64_t row = 0; row < queries_.count; ++row, to += head + 2) {
      __builtin_memcpy(to, sums(row), head * sizeof(float));
      to[head] = scratch_.peaks[row], to[head + 1] = total_of(vector_at(scratch_.totals[row]));
    }
  }

 private:
  Rows gathered_queries() const {
    const Operand& query = attention_.query;
    const auto start = [&](int64_t i) { return static_cast<const float*>(query.start(attention_.op, part_.batch + i)) + part_.query * query.stride; };
    if (part_.batches == 1) return {start(0), query.stride, part_.queries, attention_.head};
    for (int64_t row = 0; row < part_.rows(); ++row)
      widen_run(start(row / part_.queries) + row % part_.queries * query.stride, scratch_.queries + row * attention_.head, attention_.head);
    return {scratch_.queries, attention_.head, part_.rows(), attention_.head};
  }

  // Halves are widened into the one place that keys and values take in turn.
  Rows as_floats(const Operand& operand, int64_t first, int64_t count, int64_t length) const {
    const void* start = operand.start(attention_.op, part_.batch);
    if (operand.type == FloatType::kFloat32) return {static_cast<const float*>(start) + first * operand.stride, operand.stride, count, length};
    with_type(operand.type, start, [&](auto* from) {
      for (int64_t row = 0; row < count; ++row) widen_run(from + (first + row) * operand.stride, scratch_.widened + row * length, length);
    });
    return {scratch_.widened, length, count, length};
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
      const float* biases = scratch_.biases + (shares_bias_ ? 0 : row * stride_);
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
  const Part part_;
  const Rows queries_;
  const int64_t width_, stride_;  // of the sums; of the scores and biases
  const bool shares_bias_;
  bool has_sums_ = false;
};

// `shares` has one row's share from each split, `spacing` apart.
void merge_and_finish(const Attention& attention, int64_t batch, int64_t query, const float* shares, int64_t splits, int64_t spacing) {
  const int head = attention.value_head;
  float sums[kMostHead] = {}, peak = -AIT_INFINITY, total = 0.f;
  for (int64_t split = 0; split < splits; ++split) peak = __builtin_fmaxf(peak, shares[split * spacing + head]);
  for (int64_t split = 0; split < splits; ++split, shares += spacing) {
    const float factor = shares[head] == -AIT_INFINITY ? 0.f : quick_exp2((shares[head] - peak) * kLog2E);
    total += shares[head + 1] * factor;
    for (int i = 0; i < head; ++i) sums[i] += shares[i] * factor;
  }
  for (int i = 0; i < head; ++i) sums[i] *= total == 0.f ? 0.f : 1.f / total;
  attention.finish(attention.op, {batch, query, 1, 0, head}, sums, head);
}

// How the keys are split follows from their number alone, so any number of threads gives the same bits.
void run_few_queries(const Context& context, const Attention& attention) {
  const int64_t group = attention.group, queries = attention.queries, groups = attention.batches / group;
  const int64_t share = group * queries * (attention.value_head + 2), room = kShareFloats / (groups * share);
  const int64_t longest = room > 1 ? horizon_of(attention, {0, attention.batches, 0, queries, 0, 0}) : 0;
  const int64_t splits = index_max<int64_t>(index_min(index_min(longest / kLeastSplitKeys, kMostSplits), room), 1);
  float shares[kShareFloats];
  parallel_for(context, groups * splits, [&](int64_t task, float* scratch) {
    Part part{task / splits * group, group, 0, queries, 0, 0};
    const int64_t keys = horizon_of(attention, part);
    part.key = keys * (task % splits) / splits, part.end = keys * (task % splits + 1) / splits;
    QueryBlock block(attention, part, *reinterpret_cast<Scratch*>(scratch));
    block.add_keys();
    if (splits == 1) block.finish();
    else block.store_share(shares + task * share);
  });
  for (int64_t row = 0; splits > 1 && row < attention.batches * queries; ++row) {
    const float* first = shares + row / (group * queries) * splits * share + row % (group * queries) * (attention.value_head + 2);
    merge_and_finish(attention, row / queries, row % queries, first, splits, share);
  }
}

}  // namespace

void run(const Context& context, const Attention& attention) {
  const int64_t queries = attention.queries;
  if (!attention.batches || !queries) return;
  if (queries <= kFewQueries && queries * attention.group <= kMostSharedQueries) return run_few_queries(context, attention);
  int64_t blocks = ceil_div(queries, attention.most_queries);
  while (attention.batches * blocks < 2 * context.threads && blocks * 32 < queries) ++blocks;
  parallel_for(context, attention.batches * blocks, [&](int64_t task, float* scratch) {
    const int64_t first = queries * (task % blocks) / blocks, end = queries * (task % blocks + 1) / blocks;
    Part part{task / blocks, 1, first, end - first, 0, 0};
    part.end = horizon_of(attention, part);
    QueryBlock block(attention, part, *reinterpret_cast<Scratch*>(scratch));
    block.add_keys(), block.finish();
  });
}

}  // namespace ait
