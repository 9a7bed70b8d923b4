// The parts of a matmul's main loop that quantised weights share with plain ones.
#pragma once

#include "cpu/anchors.h"

namespace ait {

constexpr int64_t kMostRows = 6 * kPieceRows, kMostDepth = 512;
constexpr int64_t kGap = 16;  // after each row, so that rows use different cache sets
static_assert(kMostRows * (kMostColumns + kMostDepth + 2 * kGap) + 2 * kMostDepth * kPanel <= kScratchFloats);

// How B lies in its panels.
struct Panels {
  int64_t depth;  // with any padding
  int bits;       // of one weight
  // Writes a slice of one panel as floats. It is null where they are floats already.
  void (*widen)(const Matmul& matmul, const Panels& panels, int64_t batch, int64_t column, int64_t k, int64_t steps, float* to);

  const char* start(const Matmul& matmul, const Block& block) const {
    return static_cast<const char*>(matmul.b.start(matmul.op, block.batch)) + bytes(block.column * depth);
  }

  int64_t bytes(int64_t weights) const { return weights * bits / 8; }
};

// `following` is where the B of this thread's next block probably starts.
using BlockProduct = void(const Matmul& matmul, const Panels& panels, const Block& block, const char* following, float* scratch);

void multiply_block(const Matmul& matmul, const Panels& panels, const Block& block, const char* following, float* scratch);

void run_blocks(const Context& context, const Matmul& matmul, const Panels& panels, BlockProduct* product);

}  // namespace ait
