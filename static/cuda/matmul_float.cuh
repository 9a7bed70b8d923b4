// The main loop that multiplies floats on the ordinary cores. A thread has the results that tensor cores would give it.
#pragma once

#include "cuda/stages.cuh"

namespace ait {

template <class Op, class Warps = WarpLayout<Op, (Op::kTileRows > 64 ? 4 : 2), (Op::kTileColumns > 32 ? 2 : 1)>>
class FloatLoop : public Warps {
 public:
  using Sums = typename Warps::Sums;
  static constexpr bool kHasSpareRegisters = Warps::kWarpRows * Warps::kWarpColumns <= 32 * 32;

  template <class Fill>
  static AIT_INLINE void multiply(Sums& sums, uint32_t ring, typename Op::index steps, int row, int column, const Fill& fill) {
    const auto stage_of = [&](typename Op::index step) -> uint32_t { return ring + step % Op::kStages * Warps::kStageBytes; };
#pragma unroll 1
    for (typename Op::index step = 0; step < steps; ++step) {
      wait_for_copies<Op::kStages - 2>();
      __syncthreads();
      fill(step + Op::kStages - 1, stage_of(step + Op::kStages - 1));
#pragma unroll 1
      for (int chunk = 0; chunk < 8; ++chunk) add_products(sums, stage_of(step), chunk, row, column);
    }
  }

 private:
  static AIT_INLINE void add_products(Sums& sums, uint32_t stage, int chunk, int row, int column) {
    const int lane = threadIdx.x % 32;
    Chunk a[2 * Warps::kSlabs];
#pragma unroll
    for (int line = 0; line < 2 * Warps::kSlabs; ++line) a[line] = load_shared(swizzled(stage, row + lane / 4, chunk) + line * 8 * 128);
#pragma unroll
    for (int i = 0; i < Warps::kWarpColumns / 4; ++i) {
      const Chunk b = load_shared(swizzled(stage + Warps::kABytes, column + lane % 4 * 2 + i % 2, chunk) + i / 2 * 8 * 128);
#pragma unroll
      for (int k = 0; k < 4; ++k) {
#pragma unroll
        for (int line = 0; line < 2 * Warps::kSlabs; ++line)
          sums[line / 2][i / 2 * 4 + line % 2 * 2 + i % 2] += bit_cast<float>(a[line][k]) * bit_cast<float>(b[k]);
      }
    }
  }
};

template <class Op>
int matmul_float(const Context& context, const Op& op) { return matmul_in_stages<FloatLoop<Op>>(context, op); }

}  // namespace ait
