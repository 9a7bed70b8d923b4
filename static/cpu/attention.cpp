// Attention by blocks of keys with a running softmax, so that the scores never leave the cache.
#include "cpu/loop.h"
#include "cpu/register_tile.h"

namespace ait {
namespace {

constexpr int64_t kMostQueries = 24 * AIT_TILE_ROWS, kMostKeys = 128, kMostHead = 256;
constexpr int64_t kScoresStride = kMostKeys + 16;

struct Scratch {
  float packed[kMostHead * kPanel];  // one panel of keys or of values
  float scores[kMostQueries * kScoresStride];
  float sums[kMostQueries * kMostHead];
  float peaks[kMostQueries], totals[kMostQueries];
};
static_assert(sizeof(Scratch) <= kScratchFloats * sizeof(float));

// Element (k, column) is from[k * depth_stride + column * column_stride].
AIT_INLINE void pack_panel(const float* from, int64_t depth_stride, int64_t column_stride, int64_t depth,
                           int64_t columns, float* __restrict to) {
  for (int64_t k = 0; k < depth; ++k, from += depth_stride, to += kPanel) {
    if (columns >= kPanel) {
      for (int column = 0; column < kPanel; ++column) to[column] = from[column * column_stride];
    } else {
      for (int column = 0; column < kPanel; ++column)
        to[column] = column < columns ? from[column * column_stride] : 0.f;
    }
  }
}

// Turns one row of scores into weights. Returns the factor by which earlier blocks' sums shrink.
float weigh(float* scores, int64_t count, float& peak, float& total) {
  const float top = maximum(peak, reduce_row<Max, float>(count, [&](int64_t key) AIT_LAMBDA { return scores[key]; }));
  const float shift = top == -AIT_INFINITY ? 0.f : top;
  const float shrink = exp(peak - shift);
#pragma omp simd
  for (int64_t key = 0; key < count; ++key) scores[key] = exp(scores[key] - shift);
  total = total * shrink + reduce_row<Sum, float>(count, [&](int64_t key) AIT_LAMBDA { return scores[key]; });
  peak = top;
  return shrink;
}

void scale_row(float* row, int64_t count, float factor) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) row[i] *= factor;
}

void attend(const Attention& attention, int64_t batch, int64_t first, int64_t queries, Scratch& scratch) {
  const auto rows_of = [&](const Operand& operand, int64_t row) {
    return static_cast<const float*>(operand.start(attention.op, batch)) + row * operand.stride;
  };
  const int64_t width = ceil_div(attention.value_head, kPanel) * kPanel;
  for (int64_t row = 0; row < queries; ++row) scratch.peaks[row] = -AIT_INFINITY, scratch.totals[row] = 0.f;

  for (int64_t key = 0; key < attention.keys; key += kMostKeys) {
    const int64_t keys = index_min(kMostKeys, attention.keys - key);
    for (int64_t column = 0; column < keys; column += kPanel) {
      pack_panel(rows_of(attention.key, key + column), 1, attention.key.stride, attention.head, keys - column,
                 scratch.packed);
      multiply_panel({rows_of(attention.query, first), attention.query.stride, scratch.packed, scratch.scores + column,
                      kScoresStride, attention.head, false}, queries, nullptr, 0);
    }
    attention.add_bias(attention.op, {batch, first, queries, key, keys}, scratch.scores, kScoresStride);
    for (int64_t row = 0; row < queries; ++row) {
      const float shrink = weigh(scratch.scores + row * kScoresStride, keys, scratch.peaks[row], scratch.totals[row]);
      if (key) scale_row(scratch.sums + row * width, width, shrink);
    }
    for (int64_t column = 0; column < width; column += kPanel) {
      pack_panel(rows_of(attention.value, key) + column, attention.value.stride, 1, keys, attention.value_head - column,
                 scratch.packed);
      multiply_panel({scratch.scores, kScoresStride, scratch.packed, scratch.sums + column, width, keys, key > 0},
                     queries, nullptr, 0);
    }
  }
  for (int64_t row = 0; row < queries; ++row) {
    scale_row(scratch.sums + row * width, width, scratch.totals[row] == 0.f ? 0.f : 1.f / scratch.totals[row]);
  }
  attention.finish(attention.op, {batch, first, queries, 0, attention.value_head}, scratch.sums, width);
}

}  // namespace

void run(const Context& context, const Attention& attention) {
  const int64_t queries = attention.queries;
  int64_t blocks = ceil_div(queries, kMostQueries);
  while (attention.batches * blocks < 2 * context.threads && blocks * 32 < queries) ++blocks;
  parallel_for(context, attention.batches * blocks, [&](int64_t task, float* scratch) {
    const int64_t first = queries * (task % blocks) / blocks, end = queries * (task % blocks + 1) / blocks;
    attend(attention, task / blocks, first, end - first, *reinterpret_cast<Scratch*>(scratch));
  });
}

}  // namespace ait
