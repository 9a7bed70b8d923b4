// A panel is multiplied in tiles of registers, whose size follows the target.
#include "cpu/panels.h"

#include "cpu/vectors.h"
#include "kernels/indices.h"

namespace ait {
namespace {

constexpr int kPanelVectors = AIT_PANEL / kVectorLanes, kTileColumns = kVectorLanes * AIT_TILE_VECTORS;
constexpr int kNarrowVectors = (AIT_TILE_VECTORS + 1) / 2, kLineBytes = 64;
constexpr int kStepsAhead = 8;  // at which B is brought from L2 to L1

// Intel's cores stream a whole panel into L1 by themselves, and prefetches only take slots from the loads.
AIT_INLINE bool streams_b_unaided() {
#ifdef __x86_64__
  if (kTileColumns == AIT_PANEL && __builtin_cpu_is("intel")) return true;
#endif
  return AIT_PANEL * sizeof(float) <= kLineBytes;  // as does any core with a narrow one
}

// Left alone, gcc keeps the rows' addresses on the stack.
AIT_INLINE const float* in_register(const float* address) {
  asm("" : "+r"(address));
  return address;
}

// Meanwhile it prefetches `lines` cache lines of `ahead` every few steps.
template <int kRows, int kVectors, bool kPrefetchesB>
__attribute__((noinline)) void multiply_tile(const PanelProduct& product, const char* ahead, int lines) {
  const int64_t a_stride = product.a_stride, sums_stride = product.sums_stride, depth = product.depth;
  const float* a[kRows];
#pragma GCC unroll 16
  for (int row = 0; row < kRows; ++row) a[row] = in_register(product.a + row * a_stride);
  const Vector* b = reinterpret_cast<const Vector*>(product.b);
  Vector tile[kRows][kVectors] = {};

  const auto step = [&](int k) AIT_LAMBDA {
    if constexpr (kPrefetchesB) {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; v += kLineBytes / AIT_VECTOR_BYTES) __builtin_prefetch(b + (k + kStepsAhead) * kPanelVectors + v);
    }
#pragma GCC unroll 16
    for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) tile[row][v] += a[row][k] * b[k * kPanelVectors + v];
    }
  };
  const auto advance = [&](int steps) AIT_LAMBDA {
    b += steps * kPanelVectors;
#pragma GCC unroll 16
    for (int row = 0; row < kRows; ++row) a[row] = in_register(a[row] + steps);
  };
  for (int64_t left = depth / kStepsPerPrefetch; left; --left) {
    for (const char* end = ahead + lines * kLineBytes; ahead != end; ahead += kLineBytes) __builtin_prefetch(ahead, 0, 2);
#pragma GCC unroll 4
    for (int k = 0; k < kStepsPerPrefetch; ++k) step(k);
    advance(kStepsPerPrefetch);
  }
  for (int64_t left = depth % kStepsPerPrefetch; left; --left, advance(1)) step(0);

  float* sums = product.sums;
  const bool adds = product.adds;
#pragma GCC unroll 16
  for (int row = 0; row < kRows; ++row) {
    Vector* to = reinterpret_cast<Vector*>(sums + row * sums_stride);
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) to[v] = adds ? to[v] + tile[row][v] : tile[row][v];
  }
}

template <int kVectors, int kRows = AIT_TILE_ROWS>
AIT_INLINE void multiply_rows(const PanelProduct& product, const char* ahead, int lines) {
  if constexpr (kRows > 1) {
    if (product.rows < kRows) return multiply_rows<kVectors, kRows - 1>(product, ahead, lines);
  }
  if (streams_b_unaided()) multiply_tile<kRows, kVectors, false>(product, ahead, lines);
  else multiply_tile<kRows, kVectors, true>(product, ahead, lines);
}

}  // namespace

void multiply_panel(const PanelProduct& product, const void* next, int64_t next_bytes) {
  const int64_t columns = index_min<int64_t>(product.columns, AIT_PANEL);
  const int64_t tiles = ceil_div(product.rows, AIT_TILE_ROWS) * ceil_div(columns, kTileColumns);
  const int64_t bytes_per_line = index_max<int64_t>(product.depth / kStepsPerPrefetch, 1) * kLineBytes;
  const int64_t lines = next_bytes ? ceil_div(next_bytes, tiles * bytes_per_line) : 0;
  int64_t fetched = 0;
  for (int64_t row = 0; row < product.rows;) {
    // The last two tiles share their rows evenly, since a very low one cannot keep the FMA units busy.
    const int64_t left = product.rows - row;
    PanelProduct tile = product;
    tile.rows = left <= AIT_TILE_ROWS ? left : left < 2 * AIT_TILE_ROWS ? (left + 1) / 2 : AIT_TILE_ROWS;
    float* const sums = product.finish && !product.adds ? product.sums : product.sums + row * product.sums_stride;
    tile.a += row * product.a_stride, tile.sums = sums;
    for (int column = 0; column < columns; column += kTileColumns, tile.b += kTileColumns, tile.sums += kTileColumns) {
      const char* ahead = static_cast<const char*>(next) + fetched;
      const int now = fetched < next_bytes ? lines : 0;
      if (columns - column > kNarrowVectors * kVectorLanes) multiply_rows<AIT_TILE_VECTORS>(tile, ahead, now);
      else multiply_rows<kNarrowVectors>(tile, ahead, now);
      fetched += now * bytes_per_line;
    }
    if (product.finish) product.finish(product.closure, row, tile.rows, sums);
    row += tile.rows;
  }
}

}  // namespace ait
