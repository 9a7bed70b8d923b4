// A 3x3 convolution by Winograd's F(2, 3), as aitbuild/ir/winograd.py defines it. A task takes so few tiles of
// 2x2 results that their transforms and products stay in L2.
//
// The op's patches are the tiles' windows of 4x4 pixels. Its B is a matmul's, with the 16 terms along the depth.
#pragma once

#include "cpu/anchors.h"
#include "cpu/panels.h"
#include "cpu/vectors.h"

namespace ait {

template <class Op>
class Winograd {
 public:
  static constexpr int kTerms = 16, kColumns = 64;  // at once
  static constexpr int kPitch = (Op::kChannels + 15) / 16 * 16;
  static constexpr int kTiles = (kPitch <= 64 ? 48 : 24) / AIT_TILE_ROWS * AIT_TILE_ROWS;

  static void compute(const Op op, const Block& block, float* scratch) {
    static_assert(kTerms * (kInputs + kProducts) <= kScratchFloats && kColumns % kPanel == 0);
    float *inputs = scratch, *products = scratch + kTerms * kInputs;
    for (int64_t tile = 0; tile < block.rows; ++tile) transform_window(op, block.row + tile, inputs + tile * kPitch);
    for (int64_t column = block.column, end = column + block.columns; column < end; column += kColumns) {
      const int64_t columns = index_min<int64_t>(kColumns, end - column);
      for (int term = 0; term < kTerms; ++term) {
        for (int64_t first = 0; first < columns; first += kPanel) {
          const float* next = term + 1 < kTerms      ? weights(op, term + 1, column + first)
                              : column + kColumns < end ? weights(op, 0, column + kColumns + first)
                                                        : weights(op, 0, block.column + first);
          multiply_panel({inputs + term * kInputs, kPitch, weights(op, term, column + first), products + term * kProducts + first,
                          kColumns, block.rows, columns - first, Op::kChannels, false},
                         next, Op::kChannels * kPanel * sizeof(float));
        }
      }
      for (int64_t tile = 0; tile < block.rows; ++tile) finish_tile(op, block.row + tile, column, columns, products + tile * kColumns);
    }
  }

 private:
  static constexpr int kGap = 16;  // after each term, so that terms use different cache sets
  static constexpr int kInputs = kTiles * kPitch + kGap, kProducts = kTiles * kColumns + kGap;
  static constexpr float kZeros[Op::kChannels] = {};

  static const float* weights(const Op& op, int term, int64_t column) {
    return op.b(0) + (column * kTerms + term * kPanel) * Op::kChannels;
  }

  AIT_INLINE static void transform_line(Vector* d, int stride) {
    const Vector d0 = d[0], d1 = d[stride], d2 = d[2 * stride], d3 = d[3 * stride];
    d[0] = d0 - d2, d[stride] = d1 + d2, d[2 * stride] = d1 - d2, d[3 * stride] = d1 - d3;
  }

  AIT_INLINE static void transform_window(const Op& op, int64_t tile, float* to) {
    static_assert(Op::kChannels >= kVectorLanes);
    const Place<int64_t> corner = op.corner(tile);
    const float* pixels[kTerms];
#pragma GCC unroll 16
    for (int tap = 0; tap < kTerms; ++tap)
      pixels[tap] = is_inside(corner, op.tap(tap)) ? op.a(0) + (corner.offset + op.tap(tap).offset) : kZeros;
    for (int first = 0; first < Op::kChannels; first += kVectorLanes) {
      const int channel = index_min(first, Op::kChannels - kVectorLanes);  // the last vector may overlap the one before
      Vector terms[kTerms];
#pragma GCC unroll 16
      for (int tap = 0; tap < kTerms; ++tap) terms[tap] = vector_at(pixels[tap] + channel);
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) transform_line(terms + 4 * i, 1);
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) transform_line(terms + i, 4);
#pragma GCC unroll 16
      for (int term = 0; term < kTerms; ++term) put(to + term * kInputs + channel, terms[term]);
    }
  }

  AIT_INLINE static void finish_tile(const Op& op, int64_t tile, int64_t column, int64_t columns, const float* products) {
    alignas(64) float results[2][2][kColumns];
    for (int64_t first = 0; first < columns; first += kVectorLanes) {
      Vector halves[2][4];
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) {
        const auto m = [&](int n) AIT_LAMBDA { return vector_at(products + (4 * i + n) * kProducts + first); };
        halves[0][i] = m(1) + (m(2) + m(0)), halves[1][i] = m(1) - (m(2) + m(3));
      }
#pragma GCC unroll 2
      for (int across = 0; across < 2; ++across) {
        const Vector* m = halves[across];
        put(results[0][across] + first, m[1] + (m[2] + m[0])), put(results[1][across] + first, m[1] - (m[2] + m[3]));
      }
    }
    const int64_t height = op.height(), width = op.width(), tiles_down = ceil_div(height, 2), tiles_across = ceil_div(width, 2);
    const int64_t sample = tile / tiles_across / tiles_down, top = tile / tiles_across % tiles_down * 2, left = tile % tiles_across * 2;
    for (int64_t y = top; y < index_min(top + 2, height); ++y) {
      for (int64_t x = left; x < index_min(left + 2, width); ++x)
        op.finish(0, (sample * height + y) * width + x, column, column + columns, results[y - top][x - left], nullptr);
    }
  }
};

template <class Op>
int winograd(const Context& context, const Op& op) {
  using Kernel = Winograd<Op>;
  if (!op.tiles()) return 0;
  const Blocks blocks(1, {op.tiles(), AIT_TILE_ROWS, Kernel::kTiles}, {op.columns(), Kernel::kColumns, op.columns() + Kernel::kColumns},
                      context.threads, true);
  parallel_for(context, blocks.tasks(), [&](int64_t task, float* scratch) { Kernel::compute(op, blocks[task], scratch); });
  return 0;
}

}  // namespace ait
