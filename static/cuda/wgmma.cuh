// The warpgroup-level tensor-core instructions of sm_90.
#pragma once

#include "kernels/half.h"

namespace ait {

// Of an operand in shared memory: rows of 128 bytes with the 128-byte swizzle, in groups of eight.
AIT_INLINE uint64_t descriptor(uint32_t address) {
  return (address & 0x3FFFF) >> 4 | 1ull << 16 | 64ull << 32 | 1ull << 62;
}

// For what this thread, or a cp.async that it waited for, wrote to shared memory.
AIT_INLINE void publish_to_wgmma() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

AIT_INLINE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
AIT_INLINE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int kPending>
AIT_INLINE void wait_for_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Keeps the compiler from moving uses of registers to where wgmma owns them.
AIT_INLINE void pin(float& value) { asm volatile("" : "+f"(value)::"memory"); }
AIT_INLINE void pin(uint32_t& value) { asm volatile("" : "+r"(value)::"memory"); }

// With a range-based loop, nvcc leaves a long array in memory.
template <class T, int kCount>
AIT_INLINE void pin(T (&values)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) pin(values[i]);
}

#define AIT_8_SUMS(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3]), "+f"(d[i + 4]), "+f"(d[i + 5]), "+f"(d[i + 6]), "+f"(d[i + 7])
#define AIT_16_SUMS AIT_8_SUMS(0), AIT_8_SUMS(8)
#define AIT_24_SUMS AIT_16_SUMS, AIT_8_SUMS(16)
#define AIT_32_SUMS AIT_24_SUMS, AIT_8_SUMS(24)
#define AIT_8_NAMES "%0, %1, %2, %3, %4, %5, %6, %7"
#define AIT_16_NAMES AIT_8_NAMES ", %8, %9, %10, %11, %12, %13, %14, %15"
#define AIT_24_NAMES AIT_16_NAMES ", %16, %17, %18, %19, %20, %21, %22, %23"
#define AIT_32_NAMES AIT_24_NAMES ", %24, %25, %26, %27, %28, %29, %30, %31"
#define AIT_WGMMA(columns, T, sums) "wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." #T "." #T " {" sums "}, "
#define AIT_TRANSPOSED(columns, T, names, operands, ...) \
  if constexpr (kColumns == columns)                     \
    asm volatile(AIT_WGMMA(columns, T, names) operands ", 1, 1, 1, 1;" : __VA_ARGS__ : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b))

// Each adds 64 rows by up to 64 columns, over a depth of 16. A matmul's own, of any width, is generated.
// The last takes A from registers, and a B whose rows in memory are those of the depth.
#define AIT_DEFINE_WGMMA(T)                                                                                       \
  AIT_INLINE void wgmma_16(T, float* d, uint64_t a, uint64_t b) {                                                 \
    asm volatile(AIT_WGMMA(16, T, AIT_8_NAMES) "%8, %9, 1, 1, 1, 0, 0;" : AIT_8_SUMS(0) : "l"(a), "l"(b));        \
  }                                                                                                               \
  AIT_INLINE void wgmma_32(T, float* d, uint64_t a, uint64_t b) {                                                 \
    asm volatile(AIT_WGMMA(32, T, AIT_16_NAMES) "%16, %17, 1, 1, 1, 0, 0;" : AIT_16_SUMS : "l"(a), "l"(b));       \
  }                                                                                                               \
  AIT_INLINE void wgmma_64(T, float* d, uint64_t a, uint64_t b) {                                                 \
    asm volatile(AIT_WGMMA(64, T, AIT_32_NAMES) "%32, %33, 1, 1, 1, 0, 0;" : AIT_32_SUMS : "l"(a), "l"(b));       \
  }                                                                                                               \
  template <int kColumns>                                                                                         \
  AIT_INLINE void wgmma_transposed(T, float* d, const uint32_t (&a)[4], uint64_t b) {                             \
    static_assert(kColumns % 16 == 0 && kColumns <= 64);                                                          \
    AIT_TRANSPOSED(16, T, AIT_8_NAMES, "{%8, %9, %10, %11}, %12", AIT_8_SUMS(0));                                 \
    AIT_TRANSPOSED(32, T, AIT_16_NAMES, "{%16, %17, %18, %19}, %20", AIT_16_SUMS);                                \
    AIT_TRANSPOSED(48, T, AIT_24_NAMES, "{%24, %25, %26, %27}, %28", AIT_24_SUMS);                                \
    AIT_TRANSPOSED(64, T, AIT_32_NAMES, "{%32, %33, %34, %35}, %36", AIT_32_SUMS);                                \
  }
AIT_DEFINE_WGMMA(f16)
AIT_DEFINE_WGMMA(bf16)

}  // namespace ait
