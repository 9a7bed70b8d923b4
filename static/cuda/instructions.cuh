// The warp-level tensor-core instructions and asynchronous copies of sm_80 and later.
#pragma once

#include "kernels/half.h"

namespace ait {

// The address of the block's dynamic shared memory, aligned to 128 bytes.
AIT_INLINE uint32_t shared_memory() {
  extern __shared__ __align__(128) char dynamic_shared[];
  return __cvta_generic_to_shared(dynamic_shared);
}

// Copies 8 halves, or else reads nothing and writes zeros.
AIT_INLINE void copy_async_if(bool exists, uint32_t to, const void* from) {
  asm volatile("{.reg .pred p; setp.eq.u32 p, %2, 0; cp.async.cg.shared.global [%0], [%1], 16, p;}"
               ::"r"(to), "l"(from), "r"(uint32_t(exists)) : "memory");
}

// Copies the first `elements` of 8 halves, and fills the rest with zeros.
AIT_INLINE void copy_async(uint32_t to, const void* from, int elements) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(2 * elements) : "memory");
}

AIT_INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int kPending>
AIT_INLINE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// Four 8 by 8 matrices. Lanes 8i to 8i + 7 give the addresses of the rows of matrix i.
AIT_INLINE void load_matrices(uint32_t (&to)[4], uint32_t address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(address) : "memory");
}

AIT_INLINE void load_transposed_matrices(uint32_t (&to)[4], uint32_t address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(address) : "memory");
}

#define AIT_DEFINE_MMA(T)                                                                                         \
  AIT_INLINE void mma(T, float* d, const uint32_t (&a)[4], const uint32_t* b) {                                   \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." #T "." #T ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9},"   \
        " {%0, %1, %2, %3};"                                                                                      \
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                                          \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));                                      \
  }                                                                                                               \
  AIT_INLINE uint32_t narrow_pair(T, float low, float high) {                                                     \
    uint32_t pair;                                                                                                \
    asm("cvt.rn." #T "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));                                    \
    return pair;                                                                                                  \
  }
AIT_DEFINE_MMA(f16)
AIT_DEFINE_MMA(bf16)

AIT_INLINE float fast_exp(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x * 1.44269504f));
  return result;
}

}  // namespace ait
