// Blocking for the caches: a slice of one panel of B meets all the rows of a block, whose A and sums stay in L2.
#include "cpu/matmul.h"

#include "cpu/panels.h"
#include "cpu/streaming.h"

namespace ait {
namespace {

// One panel's columns of a block.
struct Strip {
  const Matmul& matmul;
  Block block;
  int64_t sums_stride;
};

void finish_tile(const void* closure, int64_t row, int64_t rows, float* sums) {
  const Strip& strip = *static_cast<const Strip*>(closure);
  Block tile = strip.block;
  tile.row += row, tile.rows = rows;
  strip.matmul.finish(strip.matmul.op, tile, sums, strip.sums_stride);
}

template <class T>
struct PlainPanel {
  static constexpr int kUnit = 4, kUnitBytes = kUnit * kPanel * sizeof(T);
  static constexpr bool kIsPadded = false;
  const T* data;

  AIT_INLINE int64_t run_length() const { return kMostDepth; }
  AIT_INLINE const char* unit_at(int64_t k) const { return reinterpret_cast<const char*>(data + k * kPanel); }
  AIT_INLINE Vector at(int64_t, int64_t k, int step, int column) const { return widened_at(data + (k + step) * kPanel + column); }
  AIT_INLINE void prefetch_scales(int64_t) const {}
  AIT_INLINE Vector finished(Vector sum, int64_t, int, int) const { return sum; }
};

void stream_plain_block(const Matmul& matmul, const Panels&, const Block& block, const char*, float* scratch) {
  const float* a = static_cast<const float*>(matmul.a.start(matmul.op, block.batch)) + block.row * matmul.a.stride;
  const StreamedRows work{a, matmul.a.stride, block.rows, matmul.depth, scratch, kMostColumns + kGap};
  with_type(matmul.b.type, matmul.b.start(matmul.op, block.batch), [&](auto* b) {
    using Panel = PlainPanel<std::decay_t<decltype(*b)>>;
    stream_block(matmul, block, work, [&](int64_t column) { return Panel{b + column * matmul.depth}; });
  });
}

void widen_halves(const Matmul& matmul, const Panels& panels, int64_t batch, int64_t column, int64_t k, int64_t steps, float* to) {
  with_type(matmul.b.type, panels.start(matmul, {batch, 0, 0, column, 0}), [&](auto* b) { widen_run(b + k * kPanel, to, steps * kPanel); });
}

}  // namespace

void multiply_block(const Matmul& matmul, const Panels& panels, const Block& block, const char* following, float* scratch) {
  const Blocking& most = matmul.blocking;
  const int64_t sums_stride = most.columns + kGap, patch_stride = most.depth + kGap;
  float* sums = scratch;
  float* patches = sums + most.rows * sums_stride;
  float* widened = patches + most.rows * patch_stride;
  const int64_t depth = matmul.depth, unit = panels.bits < 16 ? 8 : kStepsPerPrefetch;  // a slice has whole words of codes
  const float* a = matmul.gather_a ? nullptr : static_cast<const float*>(matmul.a.start(matmul.op, block.batch)) + block.row * matmul.a.stride;
  const char* b = panels.start(matmul, block);
  const auto slice_at = [&](int64_t column, int64_t k) { return b + panels.bytes(column * panels.depth + k * kPanel); };
  const int64_t slice = ceil_div(ceil_div(depth, ceil_div(depth, most.depth)), unit) * unit;

  // A tile's stores then miss the cache while the next tile is multiplied. A narrow one is not worth the call.
  const bool finishes_tiles = kPanel >= 64 && !matmul.has_partials;

  for (int64_t k = 0; k < depth; k += slice) {
    const int64_t steps = index_min(slice, depth - k);
    if (matmul.gather_a) matmul.gather_a(matmul, {block.batch, block.row, block.rows, k, steps}, patches, patch_stride);
    const float* rows = matmul.gather_a ? patches : a + k;
    const int64_t stride = matmul.gather_a ? patch_stride : matmul.a.stride;
    for (int64_t column = 0; column < block.columns; column += kPanel) {
      const float* panel = reinterpret_cast<const float*>(slice_at(column, k));
      if (panels.widen) {
        panels.widen(matmul, panels, block.batch, block.column + column, k, steps, widened);
        panel = widened;
      }
      const bool is_last_panel = column + kPanel >= block.columns;
      const char* next = !is_last_panel ? slice_at(column + kPanel, k) : k + steps < depth ? slice_at(0, k + steps) : following;
      const int64_t next_bytes = next ? panels.bytes(steps * kPanel) : 0;
      PanelProduct product{rows, stride, panel, sums + column, sums_stride, block.rows, block.columns - column, steps, k > 0};
      const Strip strip{matmul, {block.batch, block.row, 0, block.column + column, index_min<int64_t>(kPanel, product.columns)}, sums_stride};
      if (finishes_tiles && k + steps == depth) product.finish = finish_tile, product.closure = &strip;
      multiply_panel(product, next, next_bytes);
    }
  }
  if (!finishes_tiles) matmul.finish(matmul.op, block, sums, sums_stride);
}

void run_blocks(const Context& context, const Matmul& matmul, const Panels& panels, BlockProduct* product) {
  if (!matmul.batches || !matmul.rows || !matmul.columns) return;
  const int height = matmul.has_partials ? kPieceRows : AIT_TILE_ROWS, width = matmul.has_partials ? kPieceColumns : kPanel;
  const bool is_small = matmul.batches * index_max<int64_t>(matmul.rows, 2) * matmul.columns * matmul.depth < 1 << 17;
  const bool repeats_work = matmul.codes ? matmul.rows <= kMostStreamedRows : matmul.gather_a != nullptr;
  const Blocks blocks(matmul.batches, {matmul.rows, height, matmul.blocking.rows}, {matmul.columns, width, matmul.blocking.columns},
                      is_small ? 1 : context.threads, repeats_work);
  parallel_for(context, blocks.tasks(), [&](int64_t task, float* scratch) {
    product(matmul, panels, blocks[task], task + 1 < blocks.tasks() ? panels.start(matmul, blocks[task + 1]) : nullptr, scratch);
  });
}

void run(const Context& context, const Matmul& matmul) {
  const bool is_half = matmul.b.type != FloatType::kFloat32, streams = matmul.rows <= kMostStreamedRows && !matmul.gather_a;
  run_blocks(context, matmul, {matmul.depth, is_half ? 16 : 32, is_half ? widen_halves : nullptr}, streams ? stream_plain_block : multiply_block);
}

}  // namespace ait
