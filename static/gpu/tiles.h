// Which tile of a matmul's result a block computes, and the epilogue on one thread's part of it.
#pragma once

#include "gpu/device.h"
#include "gpu/pack.h"
#include "kernels/patches.h"
#include "kernels/reductions.h"

namespace ait {

template <class Op, int kRows = Op::kTileRows>
struct Tile {
  using index = typename Op::index;
  index batch, row, column;

  static AIT_SHARED_INLINE index count(const Op& op) {
    return op.batches() * ceil_div(op.rows(), kRows) * ceil_div(op.columns(), Op::kTileColumns);
  }

  // Neighbouring tiles share the larger operand, which is then read from memory once.
  static AIT_INLINE Tile at(const Op& op, index number) {
    const index down = ceil_div(op.rows(), kRows), across = ceil_div(op.columns(), Op::kTileColumns);
    const index batch = op.batches() == 1 ? 0 : index_div(number, down * across),
                within = number - batch * down * across;
    if (op.columns() > op.rows())
      return {batch, index_mod(within, down) * kRows, index_div(within, down) * Op::kTileColumns};
    return {batch, index_div(within, across) * kRows, index_mod(within, across) * Op::kTileColumns};
  }
};

constexpr int kLongestRun = 8;

// A run of neighbouring chunks in one row, or if it is upright, in one column.
// Points off the edge load a valid one's operands and store nothing.
template <class Op, int kColumns, bool kIsUpright = false>
class Run {
  using index = typename Op::index;

 public:
  AIT_INLINE void load(const Op& op, index batch, index row, index column) {
#pragma unroll
    for (int i = 0; i < kChunks; ++i) {
      const index chunk = index_min<index>(index_div<index>(column, Op::kWidth) + i * !kIsUpright, op.columns() / Op::kWidth - 1);
      op.load(batch, index_min<index>(row + i * kIsUpright, op.rows() - 1), chunk, packs_[i]);
    }
  }

  AIT_INLINE void finish(const Op& op, index batch, index row, index column, const float (&sums)[kColumns],
                         float* reduced = nullptr) const {
#pragma unroll
    for (int i = 0; i < kChunks; ++i) {
      const int down = i * kIsUpright, across = i - down;
      if (row + down < op.rows() && column + across * Op::kWidth < op.columns()) {
        op.finish(batch, row + down, index_div<index>(column, Op::kWidth) + across, packs_[i], sums + i * Op::kWidth,
                  reduced + i * Op::kWidth);
      }
    }
  }

 private:
  static constexpr int kChunks = kColumns / Op::kWidth;
  typename Op::Packs packs_[kChunks];
};

// Transposes a square of chunks, whose rows are the values of lanes that are kDistance apart. Every lane must call it.
template <int kWidth, int kDistance>
AIT_INLINE void trade_chunks(float (&values)[8]) {
#pragma unroll
  for (int bit = 1; bit < 8 / kWidth; bit *= 2) {
    const bool is_high = threadIdx.x & bit * kDistance;
#pragma unroll
    for (int low = 0; low < 8; ++low) {
      if (low & bit * kWidth) continue;
      float &a = values[low], &b = values[low + bit * kWidth];
      const float other = shuffle_xor(is_high ? a : b, bit * kDistance);
      a = is_high ? other : a, b = is_high ? b : other;
    }
  }
}

// Combines the values of the lanes that differ only in the bits of kMask.
template <int kMask, class Kind>
AIT_INLINE float across_lanes(Kind, float value) {
#pragma unroll
  for (int bit = 1; bit < kWave; bit *= 2) {
    if (kMask & bit) value = Kind::combine(value, shuffle_xor(value, bit));
  }
  return value;
}

// What an epilogue reduces, for a thread's runs in kLines rows. A wave's runs make up one piece, 32 columns wide.
// The bits of a lane's number in kAcross choose its columns, and the others its rows. Every lane must call `store`.
template <class Op, int kLines, int kColumns, int kAcross>
class Partials {
  using index = typename Op::index;
  static constexpr int kDown = kWave - 1 - kAcross, kPieceRows = kWave * kLines * kColumns / 32;

 public:
  AIT_INLINE explicit Partials(const Op& op) : op_(op) {
    if constexpr (Op::kPartials > 0)
      static_assert(Op::kPieceRows == kPieceRows && Op::kPieceColumns == 32, "the schedule has other pieces");
    op.for_each_partial([&](int number, auto kind, bool, float*) {
#pragma unroll
      for (int i = 0; i < kLines * kColumns; ++i)
        values_[i / kColumns][number * kLongestRun + i % kColumns] = kind.template start<float>();
    });
  }

  AIT_INLINE float* line(int number) { return values_[number]; }

  AIT_INLINE void store(index batch, index first_row, int line_stride, index column) const {
    op_.for_each_partial([&](int number, auto kind, bool along_row, float* pieces) {
      const auto at = [&](int line, int i) { return values_[line][number * kLongestRun + i]; };
      if (along_row) {
#pragma unroll
        for (int line = 0; line < kLines; ++line) {
          float value = at(line, 0);
#pragma unroll
          for (int i = 1; i < kColumns; ++i) value = kind.combine(value, at(line, i));
          value = across_lanes<kAcross>(kind, value);
          const index row = first_row + line * line_stride;
          if (!(threadIdx.x & kAcross) && row < op_.rows() && column < op_.columns())
            pieces[(batch * op_.rows() + row) * ceil_div(op_.columns(), 32) + column / 32] = value;
        }
      } else {
        const index piece = batch * ceil_div(op_.rows(), kPieceRows) + first_row / kPieceRows;
#pragma unroll
        for (int i = 0; i < kColumns; ++i) {
          const float value = across_lanes<kDown>(kind, kLines > 1 ? kind.combine(at(0, i), at(kLines - 1, i)) : at(0, i));
          if (!(threadIdx.x & kDown) && first_row < op_.rows() && column + i < op_.columns())
            pieces[piece * op_.columns() + column + i] = value;
        }
      }
    });
  }

 private:
  static_assert(kLines <= 2);

  const Op& op_;
  float values_[kLines][(Op::kPartials ? Op::kPartials : 1) * kLongestRun];
};

}  // namespace ait
