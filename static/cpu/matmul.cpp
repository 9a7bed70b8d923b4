// Blocking for the caches: a slice of one panel of B stays in L1, and a block of A and of the sums in L2.
#include "cpu/register_tile.h"

namespace ait {
namespace {

constexpr int64_t kMostRows = 3 * kPieceRows, kMostDepth = kPanel <= 16 ? 256 : 128;
// Neither is a power of two, so rows use different cache sets.
constexpr int64_t kSumsStride = kMostColumns + 16, kPatchStride = kMostDepth + 16;
static_assert(kMostRows * (kSumsStride + kPatchStride) + kMostDepth * kPanel <= kScratchFloats);
static_assert(kMostColumns % kPieceColumns == 0);

void multiply_block(const Matmul& matmul, const Block& block, float* scratch) {
  float* widened = scratch;
  float* sums = scratch + kMostDepth * kPanel;
  float* patches = sums + kMostRows * kSumsStride;
  const int64_t element = matmul.widen_b ? 2 : sizeof(float), depth = matmul.depth;
  const float* a = static_cast<const float*>(matmul.a.start(matmul.op, block.batch)) + block.row * matmul.a.stride;
  const char* b = static_cast<const char*>(matmul.b.start(matmul.op, block.batch)) + block.column * depth * element;
  const auto slice_at = [&](int64_t column, int64_t k) { return b + (column * depth + k * kPanel) * element; };
  const int64_t slice = ceil_div(ceil_div(depth, ceil_div(depth, kMostDepth)), kStepsPerPrefetch) * kStepsPerPrefetch;

  for (int64_t k = 0; k < depth; k += slice) {
    const int64_t steps = index_min(slice, depth - k);
    if (matmul.gather_a) matmul.gather_a(matmul.op, {block.batch, block.row, block.rows, k, steps}, patches, kPatchStride);
    const float* rows = matmul.gather_a ? patches : a + k;
    const int64_t stride = matmul.gather_a ? kPatchStride : matmul.a.stride;
    for (int64_t column = 0; column < block.columns; column += kPanel) {
      const float* panel = reinterpret_cast<const float*>(slice_at(column, k));
      if (matmul.widen_b) {
        matmul.widen_b(panel, widened, steps * kPanel);
        panel = widened;
      }
      const bool is_last_panel = column + kPanel >= block.columns;
      const char* next = is_last_panel ? slice_at(0, k + steps) : slice_at(column + kPanel, k);
      const int64_t next_bytes = is_last_panel && k + steps == depth ? 0 : steps * kPanel * element;
      multiply_panel({rows, stride, panel, sums + column, kSumsStride, steps, k > 0}, block.rows, next, next_bytes);
    }
  }
  matmul.finish(matmul.op, block, sums, kSumsStride);
}

}  // namespace

void run(const Context& context, const Matmul& matmul) {
  if (!matmul.batches || !matmul.rows || !matmul.columns) return;
  const int height = matmul.has_partials ? kPieceRows : AIT_TILE_ROWS, width = matmul.has_partials ? kPieceColumns : kPanel;
  const int64_t tiles = ceil_div(matmul.rows, height), panels = ceil_div(matmul.columns, width);
  const bool is_small = matmul.batches * matmul.rows * matmul.columns * matmul.depth < 1 << 17;
  const int64_t wanted = is_small || context.threads == 1 ? 1 : 4 * context.threads;

  int64_t row_blocks = ceil_div(matmul.rows, kMostRows), column_blocks = ceil_div(matmul.columns, kMostColumns);
  const auto tasks = [&] { return matmul.batches * row_blocks * column_blocks; };
  const auto is_uneven = [&] { return tasks() < 4 * wanted && tasks() % context.threads && wanted > 1; };
  // Blocks side by side gather the same patches, so a convolution is split into rows first.
  while (matmul.gather_a && row_blocks * 8 <= tiles && (tasks() < wanted || is_uneven())) ++row_blocks;
  while (column_blocks < panels && (tasks() < wanted || is_uneven())) ++column_blocks;
  while (row_blocks * 4 <= tiles && tasks() < wanted) ++row_blocks;

  parallel_for(context, tasks(), [&](int64_t task, float* scratch) {
    const int64_t across = task % column_blocks, down = task / column_blocks % row_blocks;
    const auto row_at = [&](int64_t n) { return index_min(tiles * n / row_blocks * height, matmul.rows); };
    const auto column_at = [&](int64_t n) { return index_min(panels * n / column_blocks * width, matmul.columns); };
    const Block block{task / column_blocks / row_blocks, row_at(down), row_at(down + 1) - row_at(down),
                      column_at(across), column_at(across + 1) - column_at(across)};
    multiply_block(matmul, block, scratch);
  });
}

}  // namespace ait
