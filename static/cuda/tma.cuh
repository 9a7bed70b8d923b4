// Hopper's tensor copy engine, and the barriers on which its copies complete.
#pragma once

#include "cuda/chunk.cuh"
#include "gpu/device.h"

namespace ait {

// TMA rounds floats to TF32 as it copies them, unless they are to be split.
template <class T, bool kSplitsFloats>
constexpr CUtensorMapDataType kCopiedAs = sizeof(T) == 2  ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                                          : kSplitsFloats ? CU_TENSOR_MAP_DATA_TYPE_UINT32
                                                          : CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;

// Rows, copied in swizzled boxes 128 bytes wide. Outside `rows` by `depth` it reads zeros.
// The third coordinate is the matrix's start in units of 16 bytes, which serves any batch layout.
template <bool kSplitsFloats = false, class T>
bool describe_matrices(const Context& context, CUtensorMap* map, const T* base, int64_t elements,
                       int64_t rows, int64_t stride, int64_t depth, int box_rows) {
  const cuuint64_t sizes[] = {cuuint64_t(depth), cuuint64_t(rows),
                              cuuint64_t(index_min<int64_t>(elements / kPerChunk<T> + 1, INT32_MAX))};
  const cuuint64_t strides[] = {cuuint64_t(stride) * sizeof(T), 16};
  const cuuint32_t box[] = {8 * kPerChunk<T>, cuuint32_t(box_rows), 1}, steps[] = {1, 1, 1};
  return context.encode_tensor_map(map, kCopiedAs<T, kSplitsFloats>, 3, const_cast<T*>(base), sizes, strides, box,
                                   steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                                   CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                                   CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) == CUDA_SUCCESS;
}

AIT_INLINE void prefetch_description(const CUtensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

// With several blocks in the cluster, each gets the box at the same address.
template <int kBlocks>
AIT_INLINE void copy_box(uint32_t to, const CUtensorMap& map, int k, int row, int start, uint32_t barrier) {
  if constexpr (kBlocks > 1) {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
        " [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(to),
        "l"(&map), "r"(k), "r"(row), "r"(start), "r"(barrier), "h"(uint16_t((1 << kBlocks) - 1))
        : "memory");
  } else {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4}], [%5];" ::
            "r"(to),
        "l"(&map), "r"(k), "r"(row), "r"(start), "r"(barrier)
        : "memory");
  }
}

AIT_INLINE void create_barrier(uint32_t barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

AIT_INLINE void publish_barriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

AIT_INLINE void expect_bytes(uint32_t barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

AIT_INLINE void wait_for_phase(uint32_t barrier, int parity) {
  asm volatile("{.reg .pred p; L: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra L;}"
               ::"r"(barrier), "r"(parity) : "memory");
}

template <int kBlocks>
AIT_INLINE void arrive(uint32_t barrier, int block_in_cluster) {
  if constexpr (kBlocks > 1) {
    asm volatile("{.reg .b32 r; mapa.shared::cluster.u32 r, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [r];}"
                 ::"r"(barrier), "r"(block_in_cluster) : "memory");
  } else {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
  }
}

// Four floats, into the shared memory of another block of the cluster, whose barrier counts their bytes.
AIT_INLINE void send_to_block(int block, uint32_t address, const float* x, uint32_t barrier) {
  asm volatile("{.reg .b32 to, done; mapa.shared::cluster.u32 to, %0, %2; mapa.shared::cluster.u32 done, %1, %2;"
               " st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [to], {%3, %4, %5, %6}, [done];}"
               ::"r"(address), "r"(barrier), "r"(block), "f"(x[0]), "f"(x[1]), "f"(x[2]), "f"(x[3]) : "memory");
}

AIT_INLINE void add_from_shared(float* sums, uint32_t address) {
  float4 x;
  asm volatile("ld.shared.v4.f32 {%0, %1, %2, %3}, [%4];" : "=f"(x.x), "=f"(x.y), "=f"(x.z), "=f"(x.w) : "r"(address) : "memory");
  sums[0] += x.x, sums[1] += x.y, sums[2] += x.z, sums[3] += x.w;
}

// Until every block of the cluster has published its barriers.
template <int kBlocks>
AIT_INLINE void wait_for_barriers() {
  __syncthreads();
  if constexpr (kBlocks > 1) asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

// The number of a thread's warp, in a form that the compiler knows to be uniform.
AIT_INLINE int warp_number() { return __shfl_sync(kWholeWarp, threadIdx.x / 32, 0); }

// True in one thread of a warp. Under any other condition, each copy would be issued in a loop over the threads.
AIT_INLINE bool is_elected() {
  uint32_t result;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p;}" : "=r"(result));
  return result;
}

}  // namespace ait
