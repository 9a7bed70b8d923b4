// The main loop that multiplies halves, floats or pairs of codes with mma.sync.
#pragma once

#include "cuda/stages.cuh"
#include "cuda/tf32.cuh"

namespace ait {

// A warp has at most 64 by 64 of the tile, or 32 by 32 where each result takes three registers.
template <class Op, int kLongest = Op::kSplitsFloats ? 32 : 64>
using MmaWarps = WarpLayout<Op, (Op::kTileRows > 2 * kLongest ? 4 : 2),
                            (Op::kTileColumns > 2 * kLongest ? 4 : Op::kTileColumns > 32 ? 2 : 1)>;

// A warp's operands for 32 bytes of the depth.
template <class Warps>
struct Fragments {
  uint32_t a[Warps::kSlabs][4], b[Warps::kWarpColumns / 16][4];

  AIT_INLINE void load(uint32_t stage, int part, int row, int column) {
    const int lane = threadIdx.x % 32;
    const uint32_t a_first = swizzled(stage, row + lane % 16, part * 2 + lane / 16);
    const uint32_t b_first = swizzled(stage + Warps::kABytes, column + lane / 16 * 8 + lane % 8, part * 2 + lane / 8 % 2);
#pragma unroll
    for (int i = 0; i < Warps::kSlabs; ++i) load_matrices(a[i], a_first + i * 16 * 128);
#pragma unroll
    for (int i = 0; i < Warps::kWarpColumns / 16; ++i) load_matrices(b[i], b_first + i * 16 * 128);
  }
};

template <class Op, class Warps = MmaWarps<Op>>
class MmaLoop : public Warps {
  static constexpr int kParts = 4, kSlabSums = Warps::kWarpColumns / 2;

 public:
  using Sums = typename Warps::Sums;
  static constexpr bool kHasSpareRegisters = Warps::kWarpRows * Warps::kWarpColumns < 64 * 64;

  // Each part's fragments are loaded while the last one's are multiplied, across a step's barrier too.
  template <class Fill>
  static AIT_INLINE void multiply(Sums& sums, uint32_t ring, typename Op::index steps, int row, int column, const Fill& fill) {
    const uint32_t last = ring + (Op::kStages - 1) * Warps::kStageBytes;
    uint32_t reading = ring, emptied = last;
    Fragments<Warps> fragments[2];
    Sums corrections = {};
    wait_for_copies<Op::kStages - 2>();
    __syncthreads();
    fragments[0].load(reading, 0, row, column);
#pragma unroll 1
    for (typename Op::index step = 0; step < steps; ++step) {
      Sums of_step = {};
#pragma unroll
      for (int part = 0; part < kParts; ++part) {
        if (part == kParts - 1) {
          wait_for_copies<Op::kStages - 2>();
          __syncthreads();
          emptied = reading, reading = reading == last ? ring : reading + Warps::kStageBytes;
        }
        fragments[(part + 1) % 2].load(reading, (part + 1) % kParts, row, column);
        if (part == 0) fill(step + Op::kStages - 1, emptied);
        add_products(Op::kSplitsFloats ? of_step : sums, corrections, fragments[part % 2]);
      }
      if constexpr (Op::kSplitsFloats) for_each([&](int slab, int i) { sums[slab][i] += of_step[slab][i]; });
    }
    if constexpr (Op::kSplitsFloats) for_each([&](int slab, int i) { sums[slab][i] = corrected(sums[slab][i], corrections[slab][i]); });
    if constexpr (std::is_same_v<typename Op::A, i8x2>) for_each([&](int slab, int i) { sums[slab][i] = bit_cast<int32_t>(sums[slab][i]); });
  }

 private:
  template <class Visit>
  static AIT_INLINE void for_each(const Visit& visit) {
#pragma unroll
    for (int i = 0; i < Warps::kSlabs * kSlabSums; ++i) visit(i / kSlabSums, i % kSlabSums);
  }

  static AIT_INLINE void add_products(Sums& sums, Sums& corrections, const Fragments<Warps>& x) {
#pragma unroll
    for (int across = 0; across < Warps::kWarpColumns / 16; ++across) {
#pragma unroll
      for (int slab = 0; slab < Warps::kSlabs; ++slab) {
        if constexpr (std::is_same_v<typename Op::A, float>)
          mma_of_floats<Op::kSplitsFloats>(sums[slab] + across * 8, corrections[slab] + across * 8, x.a[slab], x.b[across]);
        else
          mma_pair<typename Op::A>(sums[slab] + across * 8, x.a[slab], x.b[across]);
      }
    }
  }
};

template <class Op>
int matmul_mma(const Context& context, const Op& op) { return matmul_in_stages<MmaLoop<Op>>(context, op); }

}  // namespace ait
