// The innermost matmul loop: rows of A, read in place, against one panel of B. Its width follows the target.
#pragma once

#include "cpu/anchors.h"

namespace ait {

using Vector = float __attribute__((vector_size(AIT_VECTOR_BYTES), aligned(4), may_alias));

struct PanelProduct {
  const float* a;
  int64_t a_stride;
  const float* b;  // [depth][kPanel]
  float* sums;
  int64_t sums_stride;
  int64_t depth;
  bool adds;  // to what `sums` holds
};

constexpr int kStepsPerPrefetch = 4;
constexpr int kPanelVectors = kPanel * 4 / AIT_VECTOR_BYTES, kTileColumns = AIT_VECTOR_BYTES / 4 * AIT_TILE_VECTORS;

// Meanwhile it prefetches one cache line of `ahead` every few steps.
template <int kRows>
__attribute__((noinline)) void multiply_tile(const PanelProduct& product, int64_t first_row, const char* ahead) {
  const int64_t a_stride = product.a_stride, sums_stride = product.sums_stride, depth = product.depth;
  const float* a = product.a + first_row * a_stride;
  const Vector* b = reinterpret_cast<const Vector*>(product.b);
  Vector tile[kRows][AIT_TILE_VECTORS] = {};

  const auto step = [&](int k) AIT_LAMBDA {
#pragma GCC unroll 16
    for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 4
      for (int v = 0; v < AIT_TILE_VECTORS; ++v) tile[row][v] += a[row * a_stride + k] * b[k * kPanelVectors + v];
    }
  };
  for (int64_t left = depth / kStepsPerPrefetch; left; --left) {
    __builtin_prefetch(ahead, 0, 2);
#pragma GCC unroll 4
    for (int k = 0; k < kStepsPerPrefetch; ++k) step(k);
    ahead += 64, a += kStepsPerPrefetch, b += kStepsPerPrefetch * kPanelVectors;
  }
  for (int64_t left = depth % kStepsPerPrefetch; left; --left, ++a, b += kPanelVectors) step(0);

  float* sums = product.sums + first_row * sums_stride;
  const bool adds = product.adds;
#pragma GCC unroll 16
  for (int row = 0; row < kRows; ++row) {
    Vector* to = reinterpret_cast<Vector*>(sums + row * sums_stride);
#pragma GCC unroll 4
    for (int v = 0; v < AIT_TILE_VECTORS; ++v) to[v] = adds ? to[v] + tile[row][v] : tile[row][v];
  }
}

template <int kRows = AIT_TILE_ROWS>
inline void multiply_rows(const PanelProduct& product, int64_t first_row, int64_t rows, const char* ahead) {
  if (rows == kRows) return multiply_tile<kRows>(product, first_row, ahead);
  if constexpr (kRows > 1) multiply_rows<kRows - 1>(product, first_row, rows, ahead);
}

// `next` is the part of B that comes after this one: it is fetched from memory while this one is used.
inline void multiply_panel(const PanelProduct& product, int64_t rows, const void* next, int64_t next_bytes) {
  const int64_t fetched_by_tile = product.depth / kStepsPerPrefetch * 64;
  for (int64_t row = 0, fetched = 0; row < rows; fetched += fetched_by_tile) {
    // The last two tiles share their rows evenly, since a very low one cannot keep the FMA units busy.
    const int64_t left = rows - row;
    const int64_t height = left <= AIT_TILE_ROWS ? left : left < 2 * AIT_TILE_ROWS ? (left + 1) / 2 : AIT_TILE_ROWS;
    const void* ahead =
        fetched < next_bytes ? static_cast<const char*>(next) + fetched : static_cast<const void*>(product.b);
    PanelProduct part = product;
    for (int column = 0; column < kPanel; column += kTileColumns, part.b += kTileColumns, part.sums += kTileColumns)
      multiply_rows(part, row, height, static_cast<const char*>(ahead));
    row += height;
  }
}

}  // namespace ait
