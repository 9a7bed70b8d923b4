// On sm_90 the blocks that share a query's keys are a cluster, and merge their shares with no second kernel.
#pragma once

#include "gpu/split_attention.h"

namespace ait {

// Each block finishes a part of the results. The others write their shares of that part into its shared memory.
template <class Op>
struct ThroughCluster {
  static constexpr bool kIsCluster = true;

  static AIT_INLINE void begin() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }

  template <class ShareAt>
  static AIT_INLINE void pass_on(const Op&, const Queries<Op>& queries, int split, int splits, const ShareAt& share_at) {
    constexpr int kResults = SplitShape<Op>::kResults;
    __shared__ float4 inbox[kResults + Op::kMostSplits];
    const int each = ceil_div(kResults, splits);
    asm volatile("barrier.cluster.wait;" ::: "memory");  // until all have started
    for (int result = threadIdx.x; result < kResults; result += kSplitThreads) {
      const Share share = share_at(result / Op::kValueHead, result % Op::kValueHead);
      const uint32_t to = __cvta_generic_to_shared(&inbox[split * each + result % each]);
      asm volatile("{.reg .b32 to; mapa.shared::cluster.u32 to, %0, %1; st.shared::cluster.v4.f32 [to], {%2, %3, %4, %4};}"
                   ::"r"(to), "r"(result / each), "f"(share.sum), "f"(share.peak), "f"(share.total) : "memory");
    }
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
    for (int own = threadIdx.x; own < each; own += kSplitThreads) {
      const int result = split * each + own, query = result / Op::kValueHead;
      if (result >= kResults || !queries.exists(query)) break;
      queries.finish(query, result % Op::kValueHead, merged<Op::kMostSplits>(splits, [&](int sender) {
        const float4 share = inbox[sender * each + own];
        return Share{share.x, share.y, share.z};
      }));
    }
  }
};

}  // namespace ait
