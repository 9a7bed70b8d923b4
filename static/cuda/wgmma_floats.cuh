// A warpgroup's products of split floats (see tf32.cuh), one stage at a time.
//
// A is split in registers. B is split in shared memory, by all the kThreads that share it, so weights are stored once.
#pragma once

#include "cuda/gather.cuh"
#include "cuda/tf32.cuh"
#include "cuda/wgmma.cuh"
#include "gpu/pack.h"

namespace ait {

template <class Op, int kThreads>
class SplitFloatProducts {
  static constexpr int kSums = Op::kTileColumns / 2, kParts = 4, kBBytes = Op::kTileColumns * 128;
  static constexpr int kChunks = kBBytes / sizeof(Chunk) / kThreads;  // of B, for each thread
  static_assert(kChunks * kThreads * sizeof(Chunk) == kBBytes);

 public:
  AIT_INLINE SplitFloatProducts() { set_to_zero(sums_), set_to_zero(of_step_), set_to_zero(corrections_); }

  // Loads the warp's 16 rows of a stage. B's high parts take its place, and its low parts follow.
  AIT_INLINE void prepare(uint32_t a, int row, uint32_t b) {
    const auto place = [&](int i) -> uint32_t { return b + (i * kThreads + threadIdx.x) * sizeof(Chunk); };
    Chunk chunks[kChunks];
#pragma unroll
    for (int i = 0; i < kChunks; ++i) chunks[i] = load_shared(place(i));
#pragma unroll
    for (int i = 0; i < kChunks; ++i) {
      const FloatParts x(chunks[i].words);
      store_shared(place(i), {{x.high[0], x.high[1], x.high[2], x.high[3]}});
      store_shared(place(i) + kBBytes, {{x.low[0], x.low[1], x.low[2], x.low[3]}});
    }
    publish_to_wgmma();
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int part = 0; part < kParts; ++part) load_matrices(next_a_[part], swizzled(a, row + lane % 16, part * 2 + lane / 16));
    asm volatile("bar.sync 1, %0;" ::"n"(kThreads) : "memory");
  }

  // Starts the products of the stage that was prepared last.
  AIT_INLINE void begin(uint32_t b) {
    const uint64_t high = descriptor(b), low = descriptor(b + kBBytes);
#pragma unroll
    for (int part = 0; part < kParts; ++part) a_[part] = FloatParts(next_a_[part]), pin(a_[part].high), pin(a_[part].low);
    pin(of_step_), pin(corrections_);
    begin_products();
    Op::template wgmma</*kAdds=*/false>(of_step_, a_[0].high, high);
#pragma unroll
    for (int part = 1; part < kParts; ++part) Op::template wgmma<true>(of_step_, a_[part].high, high + part * 32 / 16);
    commit_products();
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      Op::template wgmma<true>(corrections_, a_[part].low, high + part * 32 / 16);
      Op::template wgmma<true>(corrections_, a_[part].high, low + part * 32 / 16);
    }
    commit_products();
  }

  AIT_INLINE void end() {
    wait_for_products<1>();
    pin(of_step_);
#pragma unroll
    for (int i = 0; i < kSums; ++i) sums_[i] += of_step_[i];
    wait_for_products<0>();
    pin(corrections_);
  }

  AIT_INLINE void finish(float (&sums)[kSums]) const {
#pragma unroll
    for (int i = 0; i < kSums; ++i) sums[i] = corrected(sums_[i], corrections_[i]);
  }

 private:
  float sums_[kSums], of_step_[kSums], corrections_[kSums];
  uint32_t next_a_[kParts][4];
  FloatParts a_[kParts];
};

}  // namespace ait
