// Which queries a block of attention has, and how far along the keys it must go.
#pragma once

#include "gpu/device.h"

namespace ait {

template <class Op>
struct QueryBlock {
  using index = typename Op::index;
  index batch, first;

  static int64_t count(const Op& op) { return int64_t(op.batches()) * ceil_div(op.rows(), Op::kQueries); }

  // Under a causal mask the last queries take longest, so they start first, for as many batches as L2 holds the keys of.
  static AIT_INLINE QueryBlock own(const Op& op) {
    const index number = blockIdx.x, blocks = ceil_div(op.rows(), Op::kQueries);
    if constexpr (Op::kHasHorizon) {
      constexpr index kCachedKeys = (8 << 20) / (Op::kHead + Op::kValueHead);
      const index most = index_min<index>(index_max<index>(index_div(kCachedKeys, op.keys()), 1), op.batches());
      const index start = index_div(number, most * blocks) * most, together = index_min<index>(most, op.batches() - start);
      const index within = number - start * blocks, from_last = index_div(within, together);
      return {start + within - from_last * together, (blocks - 1 - from_last) * Op::kQueries};
    } else {
      const index batch = index_div(number, blocks);
      return {batch, (number - batch * blocks) * Op::kQueries};
    }
  }

  // At least one. It may read what earlier kernels wrote, and every lane must call it.
  AIT_INLINE index visible_keys(const Op& op) const {
    if constexpr (Op::kHasHorizon) {
      index most = 1;
#pragma unroll
      for (int row = 0; row < Op::kQueries; row += kWave) {
        const index query = first + (row + threadIdx.x % kWave) % Op::kQueries;
        most = index_max(most, op.horizon(batch, index_min<index>(query, op.rows() - 1)));
      }
#pragma unroll
      for (int distance = kWave / 2; distance; distance /= 2) most = index_max(most, shuffle_xor(most, distance));
      return most;
    } else {
      return op.keys();
    }
  }
};

}  // namespace ait
