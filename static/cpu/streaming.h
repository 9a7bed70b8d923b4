// A matmul of few rows. Each weight is read once, from memory straight into a register, where it is widened.
#pragma once

#include "cpu/widening.h"

namespace ait {

constexpr int kMostStreamedRows = 4;
constexpr int kBytesAhead = 1024;  // at which weights are asked for: the core's own prefetcher stops at each page

struct StreamedRows {
  const float* a;
  int64_t a_stride, rows, depth;
  float* sums;
  int64_t sums_stride;
};

// A `Panel` has its weights in units of kUnit along the depth, and in runs that are summed apart. A run has one scale.
template <int kRows, class Panel>
__attribute__((noinline)) void stream_strip(const StreamedRows& work, Panel panel, int column) {
  constexpr int kVectors = AIT_TILE_VECTORS, kUnit = Panel::kUnit;
  constexpr int kChains = kRows * kVectors <= 2 && kUnit <= 4 ? 4 : kRows * kVectors <= 4 ? 2 : 1;  // each sum waits for the last
  const float* a[kRows];
  Vector totals[kRows][kVectors] = {};
#pragma GCC unroll 4
  for (int row = 0; row < kRows; ++row) a[row] = work.a + index_min<int64_t>(row, work.rows - 1) * work.a_stride;
  const int64_t depth = work.depth;
  for (int64_t first = 0, run = 0; first < depth; first += panel.run_length(), ++run) {
    Vector sums[kChains][kRows][kVectors] = {};
    panel.prefetch_scales(run);
    const auto add = [&](int64_t k, int step) AIT_LAMBDA {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        const Vector weights = panel.at(run, k, step, column + v * kVectorLanes);
#pragma GCC unroll 4
        for (int row = 0; row < kRows; ++row) sums[step % kChains][row][v] += a[row][k + step] * weights;
      }
    };
    const int64_t end = index_min(first + panel.run_length(), depth);
    int64_t k = first;
    for (; k + kUnit <= end; k += kUnit) {
#pragma GCC unroll 16
      for (int line = 0; line < Panel::kUnitBytes; line += 64) __builtin_prefetch(panel.unit_at(k) + line + kBytesAhead);
#pragma GCC unroll 8
      for (int step = 0; step < kUnit; ++step) add(k, step);
    }
    if constexpr (!Panel::kIsPadded) {
      for (; k < end; ++k) add(k, 0);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kRows * kVectors; ++i) {
      Vector sum = sums[0][i / kVectors][i % kVectors];
#pragma GCC unroll 4
      for (int chain = 1; chain < kChains; ++chain) sum += sums[chain][i / kVectors][i % kVectors];
      totals[i / kVectors][i % kVectors] += panel.finished(sum, run, i / kVectors, column + i % kVectors * kVectorLanes);
    }
  }
  for (int i = 0; i < work.rows * kVectors; ++i)
    put(work.sums + i / kVectors * work.sums_stride + column + i % kVectors * kVectorLanes, totals[i / kVectors][i % kVectors]);
}

// `panel_at` gives the panel that starts at one of the matmul's columns.
template <class PanelAt>
void stream_block(const Matmul& matmul, const Block& block, StreamedRows work, const PanelAt& panel_at) {
  float* const sums = work.sums;
  for (int64_t first = 0; first < block.columns; first += kPanel, work.sums += kPanel) {
    const auto panel = panel_at(block.column + first);
    for (int column = 0; column < index_min<int64_t>(kPanel, block.columns - first); column += AIT_TILE_VECTORS * kVectorLanes) {
      if (work.rows == 1) stream_strip<1>(work, panel, column);
      else if (work.rows == 2) stream_strip<2>(work, panel, column);
      else stream_strip<kMostStreamedRows>(work, panel, column);
    }
  }
  matmul.finish(matmul.op, block, sums, work.sums_stride);
}

}  // namespace ait
