// The warp-level tensor-core instructions and asynchronous copies.
#pragma once

#include "cuda/chunk.cuh"
#include "kernels/coding.h"

namespace ait {

// The address of the block's dynamic shared memory, aligned to 128 bytes.
AIT_INLINE uint32_t shared_memory() {
  extern __shared__ __align__(128) char dynamic_shared[];
  return __cvta_generic_to_shared(dynamic_shared);
}

AIT_INLINE char* shared_memory_pointer() { return static_cast<char*>(__cvta_shared_to_generic(shared_memory())); }

// Four 8 by 8 matrices. Lanes 8i to 8i + 7 give the addresses of the rows of matrix i.
AIT_INLINE void load_matrices(uint32_t (&to)[4], uint32_t address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(address) : "memory");
}

AIT_INLINE void load_transposed_matrices(uint32_t (&to)[4], uint32_t address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(address) : "memory");
}

// By the fused multiply-add, which is all that sm_80 has for pairs of bfloat16.
#define AIT_DEFINE_PAIRS(T, minus_one)                                                              \
  AIT_INLINE uint32_t subtract_pairs(T, uint32_t a, uint32_t b) {                                   \
    asm("fma.rn." #T "x2 %0, %1, %2, %0;" : "+r"(a) : "r"(b), "r"(minus_one));                      \
    return a;                                                                                       \
  }                                                                                                 \
  AIT_INLINE uint32_t multiply_pairs(T, uint32_t a, uint32_t b) {                                   \
    asm("fma.rn." #T "x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(0x80008000));                     \
    return a;                                                                                       \
  }
AIT_DEFINE_PAIRS(f16, 0xBC00BC00)

// (x & mask) ^ flips. The compiler would take two instructions, since one can hold only one constant.
AIT_INLINE uint32_t masked_and_flipped(uint32_t x, uint32_t mask, uint32_t flips) {
  asm("lop3.b32 %0, %0, %1, %2, 0x6A;" : "+r"(x) : "r"(mask), "r"(flips));
  return x;
}

// Each nibble of `choices` picks one byte of the result: 0 to 3 are those of `low`, and 4 to 7 those of `high`.
AIT_INLINE uint32_t pick_bytes(uint32_t low, uint32_t high, uint32_t choices) { return __byte_perm(low, high, choices); }

AIT_INLINE Chunk load_shared(uint32_t from) {
  Chunk x;
  asm volatile("ld.shared.v4.u32 {%0, %1, %2, %3}, [%4];" : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3]) : "r"(from) : "memory");
  return x;
}

AIT_INLINE void store_shared(uint32_t to, Chunk x) {
  asm volatile("st.shared.v4.u32 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]) : "memory");
}

AIT_INLINE float multiply_toward_zero(float a, float b) { return __fmul_rz(a, b); }

#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 800

AIT_DEFINE_PAIRS(bf16, 0xBF80BF80)

// Copies a chunk, or else reads nothing and writes zeros.
AIT_INLINE void copy_async_if(bool exists, uint32_t to, const void* from) {
  asm volatile("{.reg .pred p; setp.eq.u32 p, %2, 0; cp.async.cg.shared.global [%0], [%1], 16, p;}"
               ::"r"(to), "l"(from), "r"(uint32_t(exists)) : "memory");
}

// The same, and it brings the whole line into L2, since the next copy wants that.
AIT_INLINE void stream_async_if(bool exists, uint32_t to, const void* from) {
  asm volatile("{.reg .pred p; setp.eq.u32 p, %2, 0; cp.async.cg.shared.global.L2::128B [%0], [%1], 16, p;}"
               ::"r"(to), "l"(from), "r"(uint32_t(exists)) : "memory");
}

// Copies the first `bytes` of a chunk, and fills the rest with zeros.
AIT_INLINE void copy_async(uint32_t to, const void* from, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes) : "memory");
}

AIT_INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int kPending>
AIT_INLINE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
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

// The same over a depth of 8 floats, of which it reads the bits that TF32 has.
AIT_INLINE void mma(float, float* d, const uint32_t (&a)[4], const uint32_t* b) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

// The same over a depth of 32 codes. The sums of int8 are integers, which lie in the floats' registers.
AIT_INLINE void mma(i8x2, float* d, const uint32_t (&a)[4], const uint32_t* b) {
  uint32_t* sums = reinterpret_cast<uint32_t*>(d);
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

AIT_INLINE void mma(f8x2, float* d, const uint32_t (&a)[4], const uint32_t* b) {
#if __CUDA_ARCH__ >= 890
  asm("mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
#endif
}

}  // namespace ait

#else

AIT_INLINE void mma_m16n8k8(float* d, uint32_t upper, uint32_t lower, uint32_t b) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(upper), "r"(lower), "r"(b));
}

AIT_INLINE void mma_m8n8k16(float* d, uint32_t a, uint32_t b) {
  uint32_t* sums = reinterpret_cast<uint32_t*>(d);
  asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};" : "+r"(sums[0]), "+r"(sums[1]) : "r"(a), "r"(b));
}

}  // namespace ait

#include "cuda/turing.cuh"

#endif
