// Attention by blocks of keys with a running softmax, so that the scores never leave the cache.
// A block's bias comes first, and the keys at its end that no query sees are left out.
#include "cpu/anchors.h"
#include "cpu/panels.h"
#include "cpu/vectors.h"

namespace ait {
namespace {

constexpr int64_t kMostQueries = 144, kMostKeys = 256, kMostHead = 256;

struct Scratch {
  float packed[kMostHead * kPanel];  // one panel of keys or of values
  float scores[kMostQueries * (kMostKeys + 16)], biases[kMostQueries * (kMostKeys + 16)];
  float sums[kMostQueries * kMostHead];
  float peaks[kMostQueries], totals[kMostQueries];
};
static_assert(sizeof(Scratch) <= kScratchFloats * sizeof(float));

void pack_values(const float* from, int64_t stride, int64_t keys, int64_t columns, float* __restrict to) {
  for (int64_t key = 0; key < keys; ++key, from += stride, to += kPanel) {
    for (int first = 0; first < kPanel; first += kVectorLanes) {
      vector_at(to + first) = first + kVectorLanes <= columns ? vector_at(from + first) : Vector{};
    }
    for (int64_t i = columns / kVectorLanes * kVectorLanes; i < columns; ++i) to[i] = from[i];
  }
}

void pack_keys(const float* from, int64_t stride, int64_t keys, int64_t head, float* __restrict to) {
  for (int64_t first = 0; first < kPanel; first += kVectorLanes) {
    int64_t k = 0;
    for (; first + kVectorLanes <= keys && k + kVectorLanes <= head; k += kVectorLanes)
      transpose(from + first * stride + k, stride, to + k * kPanel + first, kPanel);
    for (; k < head; ++k) {
      vector_at(to + k * kPanel + first) = Vector{};
      for (int64_t key = first; key < index_min(keys, first + kVectorLanes); ++key) to[k * kPanel + key] = from[key * stride + k];
    }
  }
}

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

// Turns one row of products into weights. Returns the factor by which earlier blocks' sums shrink.
// A NaN may be missed as the peak, but it reaches the total.
AIT_INLINE float weigh(float* scores, const float* biases, float scale, int64_t keys, float& peak, float& total) {
  const auto larger = [](Vector a, Vector b) AIT_LAMBDA { return a > b ? a : b; };
  const int64_t count = ceil_div(keys, kVectorLanes) * kVectorLanes;
  Vector tops = Vector{} + peak, totals = {};
  for (int64_t key = 0; key < count; key += kVectorLanes)
    tops = larger(vector_at(scores + key) = vector_at(scores + key) * scale + vector_at(biases + key), tops);
  const float top = across(tops, larger), shift = top == -AIT_INFINITY ? 0.f : top;
  for (int64_t key = 0; key < count; key += kVectorLanes) {
#pragma omp simd
    for (int lane = 0; lane < kVectorLanes; ++lane) scores[key + lane] = quick_exp2((scores[key + lane] - shift) * kLog2E);
    totals += vector_at(scores + key);
  }
  const float shrink = peak == -AIT_INFINITY ? 0.f : quick_exp2((peak - shift) * kLog2E);
  total = total * shrink + across(totals, [](Vector a, Vector b) AIT_LAMBDA { return a + b; });
  peak = top;
  return shrink;
}

AIT_INLINE void scale_row(float* row, int64_t count, float factor) {
  for (int64_t i = 0; i < count; i += kVectorLanes) vector_at(row + i) *= factor;
}

void attend(const Attention& attention, int64_t batch, int64_t first, int64_t queries, Scratch& scratch) {
  const auto rows_of = [&](const Operand& operand, int64_t row) {
    return static_cast<const float*>(operand.start(attention.op, batch)) + row * operand.stride;
  };
  const int64_t width = ceil_div(attention.value_head, kPanel) * kPanel, stride = attention.most_keys + 16;
  const int64_t bias_rows = attention.queries_share_bias ? 1 : queries, bias_stride = bias_rows > 1 ? stride : 0;
  for (int64_t row = 0; row < queries; ++row) scratch.peaks[row] = -AIT_INFINITY, scratch.totals[row] = 0.f;

  bool has_sums = false;
  for (int64_t key = 0; key < attention.keys; key += attention.most_keys) {
    int64_t keys = index_min<int64_t>(attention.most_keys, attention.keys - key);
    attention.fill_bias(attention.op, {batch, first, bias_rows, key, keys}, scratch.biases, stride);
    if (!(keys = visible_keys(scratch.biases, stride, bias_rows, keys))) continue;
    for (int64_t column = 0; column < keys; column += kPanel) {
      pack_keys(rows_of(attention.key, key + column), attention.key.stride, keys - column, attention.head, scratch.packed);
      multiply_panel({rows_of(attention.query, first), attention.query.stride, scratch.packed, scratch.scores + column,
                      stride, queries, keys - column, attention.head, false});
    }
    for (int64_t row = 0; row < queries; ++row) {
      const float shrink = weigh(scratch.scores + row * stride, scratch.biases + row * bias_stride, attention.scale, keys,
                                 scratch.peaks[row], scratch.totals[row]);
      if (has_sums) scale_row(scratch.sums + row * width, attention.value_head, shrink);
    }
    for (int64_t column = 0; column < width; column += kPanel) {
      const int64_t columns = index_min<int64_t>(attention.value_head - column, kPanel);
      pack_values(rows_of(attention.value, key) + column, attention.value.stride, keys, columns, scratch.packed);
      multiply_panel({scratch.scores, stride, scratch.packed, scratch.sums + column, width, queries, columns, keys, has_sums});
    }
    has_sums = true;
  }
  for (int64_t row = 0; row < queries; ++row) {
    float* sums = scratch.sums + row * width;
    if (has_sums) scale_row(sums, attention.value_head, scratch.totals[row] == 0.f ? 0.f : 1.f / scratch.totals[row]);
    else __builtin_memset(sums, 0, width * sizeof(float));
  }
  attention.finish(attention.op, {batch, first, queries, 0, attention.value_head}, scratch.sums, width);
}

}  // namespace

void run(const Context& context, const Attention& attention) {
  const int64_t queries = attention.queries;
  int64_t blocks = ceil_div(queries, attention.most_queries);
  while (attention.batches * blocks < 2 * context.threads && blocks * 32 < queries) ++blocks;
  parallel_for(context, attention.batches * blocks, [&](int64_t task, float* scratch) {
    const int64_t first = queries * (task % blocks) / blocks, end = queries * (task % blocks + 1) / blocks;
    attend(attention, task / blocks, first, end - first, *reinterpret_cast<Scratch*>(scratch));
  });
}

}  // namespace ait
