// Fills a stage of a wgmma main loop with a convolution's patches through TMA, in its im2col mode.
#pragma once

#include "cuda/tma.cuh"

namespace ait {

// A box is 128 bytes of one tap's channels, for a tile's pixels.
template <class Op>
bool describe_windows(const Context& context, CUtensorMap* map, const Op& op) {
  using T = typename Op::A;
  const Slide x = op.across(), y = op.down();
  const cuuint64_t pixel = op.batches() * Op::kChannels, bytes = pixel * sizeof(T);
  const cuuint64_t sizes[] = {pixel, cuuint64_t(x.extent), cuuint64_t(y.extent), cuuint64_t(op.rows() / (x.results * y.results))};
  const cuuint64_t strides[] = {bytes, bytes * x.extent, bytes * x.extent * y.extent};
  const int first[] = {-x.padding, -y.padding}, last[] = {x.last_corner() + 1 - x.extent, y.last_corner() + 1 - y.extent};
  const cuuint32_t steps[] = {1, cuuint32_t(x.stride), cuuint32_t(y.stride), 1};
  return context.encode_window_map(map, kCopiedAs<T, Op::kSplitsFloats>, 4, const_cast<T*>(op.a_base()), sizes,
                                   strides, first, last, 8 * kPerChunk<T>, Op::kTileRows, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                                   CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                                   CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) == CUDA_SUCCESS;
}

template <class Op>
class WindowCopier {
  using index = typename Op::index;

 public:
  AIT_INLINE WindowCopier(const Op& op, index group, index row) : op_(op), first_channel_(group * Op::kChannels) {
    const Slide x = op.across(), y = op.down();
    const int line = index_div<int>(row, x.results);
    image_ = index_div(line, y.results);
    x_ = (row - line * x.results) * x.stride - x.padding, y_ = (line - image_ * y.results) * y.stride - y.padding;
  }

  AIT_INLINE void copy(unsigned k, uint32_t to, const CUtensorMap& map, uint32_t barrier) const {
    const Slide x = op_.across(), y = op_.down();
    const unsigned tap = k / Op::kChannels;
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};" ::"r"(to),
        "l"(&map), "r"(first_channel_ + k % Op::kChannels), "r"(x_), "r"(y_), "r"(image_), "r"(barrier),
        "h"(uint16_t(tap % x.size * x.dilation)), "h"(uint16_t(tap / x.size * y.dilation))
        : "memory");
  }

 private:
  const Op& op_;
  int first_channel_, x_, y_, image_;
};

}  // namespace ait
