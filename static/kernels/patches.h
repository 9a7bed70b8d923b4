// A convolution as a matmul whose rows are never stored: each is a window of a channels-last image.
//
// Each tap along each axis has a bit. A corner has those of the taps that miss the image, and a tap has its own,
// so one `and` checks every edge.
#pragma once

#include "kernels/portability.h"

namespace ait {

template <class I>
struct Place {
  I offset;
  uint32_t bits;
};

// How the window moves along one axis of the image.
struct Slide {
  int size, stride, padding, dilation, extent, results;

  AIT_SHARED_INLINE int last_corner() const { return (results - 1) * stride - padding; }
};

constexpr uint32_t kNoSuchRow = 1u << 30, kNoSuchTap = 1u << 31;

template <class I>
AIT_INLINE bool is_inside(const Place<I>& corner, const Place<I>& tap) { return !(corner.bits & tap.bits); }

// These two serve a tile that hangs over the last row, or over the end of the depth.
template <class Op, class I = typename Op::index>
AIT_INLINE Place<I> corner_of_row(const Op& op, I row) {
  const Place<I> corner = op.corner(row < op.rows() ? row : 0);
  return {corner.offset, corner.bits | kNoSuchTap | (row < op.rows() ? 0 : kNoSuchRow)};
}

template <class Op, class I = typename Op::index>
AIT_INLINE Place<I> tap_at_depth(const Op& op, I k) {
  const I number = uint32_t(k) / Op::kChannels;
  const Place<I> tap = op.tap(number < Op::kTaps ? number : 0);
  return {tap.offset + k - number * Op::kChannels, tap.bits | kNoSuchRow | (number < Op::kTaps ? 0 : kNoSuchTap)};
}

}  // namespace ait
