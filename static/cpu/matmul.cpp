// Blocking for the caches: a slice of one panel of B meets all the rows of a block, whose A and sums stay in L2.
#include "cpu/anchors.h"
#include "cpu/panels.h"

namespace ait {
namespace {

constexpr int64_t kMostRows = 6 * kPieceRows, kMostDepth = 512;
constexpr int64_t kGap = 16;  // after each row, so that rows use different cache sets
static_assert(kMostRows * (kMostColumns + kMostDepth + 2 * kGap) + kMostDepth * kPanel <= kScratchFloats);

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

int64_t element_bytes(const Matmul& matmul) { return matmul.widen_b ? 2 : sizeof(float); }

const char* panels_of(const Matmul& matmul, const Block& block) {
  return static_cast<const char*>(matmul.b.start(matmul.op, block.batch)) + block.column * matmul.depth * element_bytes(matmul);
}

// `following` is where the B of this thread's next block probably starts.
void multiply_block(const Matmul& matmul, const Block& block, const char* following, float* scratch) {
  const Blocking& most = matmul.blocking;
  const int64_t sums_stride = most.columns + kGap, patch_stride = most.depth + kGap;
  float* sums = scratch;
  float* patches = sums + most.rows * sums_stride;
  float* widened = patches + most.rows * patch_stride;
  const int64_t element = element_bytes(matmul), depth = matmul.depth;
  const float* a = static_cast<const float*>(matmul.a.start(matmul.op, block.batch)) + block.row * matmul.a.stride;
  const char* b = panels_of(matmul, block);
  const auto slice_at = [&](int64_t column, int64_t k) { return b + (column * depth + k * kPanel) * element; };
  const int64_t slice = ceil_div(ceil_div(depth, ceil_div(depth, most.depth)), kStepsPerPrefetch) * kStepsPerPrefetch;

  // A tile's stores then miss the cache while the next tile is multiplied. A narrow one is not worth the call.
  const bool finishes_tiles = kPanel >= 64 && !matmul.has_partials;

  for (int64_t k = 0; k < depth; k += slice) {
    const int64_t steps = index_min(slice, depth - k);
    if (matmul.gather_a) matmul.gather_a(matmul.op, {block.batch, block.row, block.rows, k, steps}, patches, patch_stride);
    const float* rows = matmul.gather_a ? patches : a + k;
    const int64_t stride = matmul.gather_a ? patch_stride : matmul.a.stride;
    for (int64_t column = 0; column < block.columns; column += kPanel) {
      const float* panel = reinterpret_cast<const float*>(slice_at(column, k));
      if (matmul.widen_b) {
        matmul.widen_b(panel, widened, steps * kPanel);
        panel = widened;
      }
      const bool is_last_panel = column + kPanel >= block.columns;
      const char* next = !is_last_panel ? slice_at(column + kPanel, k) : k + steps < depth ? slice_at(0, k + steps) : following;
      const int64_t next_bytes = next ? steps * kPanel * element : 0;
      PanelProduct product{rows, stride, panel, sums + column, sums_stride, block.rows, block.columns - column, steps, k > 0};
      const Strip strip{matmul, {block.batch, block.row, 0, block.column + column, index_min<int64_t>(kPanel, product.columns)}, sums_stride};
      if (finishes_tiles && k + steps == depth) product.finish = finish_tile, product.closure = &strip;
      multiply_panel(product, next, next_bytes);
    }
  }
  if (!finishes_tiles) matmul.finish(matmul.op, block, sums, sums_stride);
}

}  // namespace

void run(const Context& context, const Matmul& matmul) {
  if (!matmul.batches || !matmul.rows || !matmul.columns) return;
  const int height = matmul.has_partials ? kPieceRows : AIT_TILE_ROWS, width = matmul.has_partials ? kPieceColumns : kPanel;
  const bool is_small = matmul.batches * matmul.rows * matmul.columns * matmul.depth < 1 << 17;
  const Blocks blocks(matmul.batches, {matmul.rows, height, matmul.blocking.rows}, {matmul.columns, width, matmul.blocking.columns},
                      is_small ? 1 : context.threads, matmul.gather_a);
  parallel_for(context, blocks.tasks(), [&](int64_t task, float* scratch) {
    multiply_block(matmul, blocks[task], task + 1 < blocks.tasks() ? panels_of(matmul, blocks[task + 1]) : nullptr, scratch);
  });
}

}  // namespace ait
