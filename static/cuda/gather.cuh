// Fills a stage of a tensor-core main loop with a convolution's patches, straight from the image.
#pragma once

#include "cuda/mma.cuh"
#include "kernels/patches.h"

namespace ait {

// A row of a stage has 128 bytes.
template <class Op>
constexpr int kStageDepth = 8 * kPerChunk<typename Op::A>;

// Of a stage's rows of 128 bytes. Eight rows' copies of one chunk land in different banks, as with TMA's swizzle.
AIT_INLINE uint32_t swizzled(uint32_t tile, int row, int chunk) { return tile + row * 128 + (chunk ^ row % 8) * 16; }

// Eight threads share each row. A chunk never spans two taps, since the channels are padded.
template <class Op, int kThreads>
class PatchGatherer {
  using index = typename Op::index;
  static constexpr int kRowsAtOnce = kThreads / 8, kPasses = Op::kTileRows / kRowsAtOnce;

 public:
  AIT_INLINE PatchGatherer(const Op& op, index batch, index row) : op_(op), image_(op.a(batch)) {
    if constexpr (Op::kTaps > 0) {
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) corners_[pass] = corner_of_row(op, index(row + row_of(pass)));
    }
  }

  AIT_INLINE void copy(index k, uint32_t tile) const {
    const int chunk = threadIdx.x % 8;
    const Place<index> tap = tap_at_depth(op_, index(k + chunk * kPerChunk<typename Op::A>));
    const uint32_t to = swizzled(tile, row_of(0), chunk);
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const bool exists = is_inside(corners_[pass], tap);
      copy_async(to + pass * kRowsAtOnce * 128, image_ + (exists ? corners_[pass].offset + tap.offset : 0), 16 * exists);
    }
  }

 private:
  static AIT_INLINE int row_of(int pass) { return threadIdx.x % kThreads / 8 + pass * kRowsAtOnce; }

  const Op& op_;
  const typename Op::A* image_;
  Place<index> corners_[kPasses];
};

}  // namespace ait
