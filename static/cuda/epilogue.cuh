// A tensor-core matmul's epilogue, straight from the accumulators.
//
// Of each 32 columns, the hardware gives lane q of a quad the columns 8j + 2q + e, for j < 4 and e < 2.
// B is packed as [columns][depth] with the model's column 8q + 2j + e in that place, so a thread holds
// 8 neighbouring results and stores them at once, with no pass through shared memory.
#pragma once

#include "gpu/tiles.h"

namespace ait {

// A warp has kSlabs slabs of 16 rows, kSlabStride apart, each kColumns wide.
// Operands are loaded in groups of 32 columns, as far ahead as the spare registers allow.
template <class Op, int kSlabs, int kSlabStride, int kColumns, int kSpareRegisters = 0>
class Epilogue {
  using index = typename Op::index;
  static constexpr int kGroups = kColumns / 32, kGroupRegisters = 2 * (2 * kSlabs * Op::kRowBytes + Op::kColumnBytes);
  static constexpr int kFitting = (kSpareRegisters < 96 ? kSpareRegisters : 96) / (kGroupRegisters ? kGroupRegisters : 1);
  static constexpr int kAhead = kFitting >= kGroups ? kGroups : kFitting > 2 ? kFitting - 1 : 1;
  // Where rows are not aligned for a whole run, lanes trade chunks, so that each store fills whole lines of the cache.
  static constexpr bool kIsUpright = Op::kWidth < 8 && !Op::kPartials;
  static constexpr int kTraded = kIsUpright ? 8 / Op::kWidth : 1;

 public:
  // Starts to load operands, so make it before the main loop.
  AIT_INLINE Epilogue(const Op& op, index batch, index row, index column)
      : op_(op),
        batch_(batch),
        row_(row + threadIdx.x % 32 / 4 / kTraded * kTraded),
        column_(column + threadIdx.x % 4 * 8 + threadIdx.x / 4 % kTraded * Op::kWidth) {
#pragma unroll
    for (int group = 0; group < kAhead; ++group) load(group);
  }

  AIT_INLINE void finish(const float (&sums)[kSlabs][kColumns / 2]) {
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      if (group + kAhead < kGroups) load(group + kAhead);
#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab) {
        Partials<Op, 2, 8, 0b11> partials(op_);
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          float run[8];
#pragma unroll
          for (int i = 0; i < 8; ++i) run[i] = sums[slab][group * 16 + i / 2 * 4 + half * 2 + i % 2];
          if constexpr (kIsUpright) trade_chunks<Op::kWidth, 4>(run);
          const int line = 2 * slab + half;
          runs_[group][line].finish(op_, batch_, row_of(line), column_ + group * 32, run, partials.line(half));
        }
        partials.store(batch_, row_of(2 * slab), 8, column_ + group * 32);
      }
    }
  }

 private:
  AIT_INLINE index row_of(int line) const { return row_ + line / 2 * kSlabStride + line % 2 * 8; }

  AIT_INLINE void load(int group) {
#pragma unroll
    for (int line = 0; line < 2 * kSlabs; ++line)
      runs_[group][line].load(op_, batch_, row_of(line), column_ + group * 32);
  }

  const Op& op_;
  const index batch_, row_, column_;
  Run<Op, 8, kIsUpright> runs_[kGroups][2 * kSlabs];
};

}  // namespace ait
