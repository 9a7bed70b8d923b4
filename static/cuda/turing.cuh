// What cuda/instructions.cuh has for sm_80, made of sm_75's instructions.
#pragma once

#include "gpu/device.h"

namespace ait {

// These copies have ended when they return. They are ordinary loads and stores, which the compiler can overlap.
AIT_INLINE void copy_async(uint32_t to, const void* from, int bytes) {
  char* const place = shared_memory_pointer() + (to - shared_memory());
  *reinterpret_cast<Chunk*>(place) = bytes == 16 ? *static_cast<const Chunk*>(from) : Chunk{};
#pragma unroll 1
  for (int i = 0; i < bytes % 16; ++i) place[i] = static_cast<const char*>(from)[i];
}

AIT_INLINE void copy_async_if(bool exists, uint32_t to, const void* from) { copy_async(to, from, exists ? 16 : 0); }
AIT_INLINE void stream_async_if(bool exists, uint32_t to, const void* from) { copy_async_if(exists, to, from); }
AIT_INLINE void commit_copies() {}

template <int kPending>
AIT_INLINE void wait_for_copies() {}

AIT_INLINE void mma(f16, float* d, const uint32_t (&a)[4], const uint32_t* b) {
  mma_m16n8k8(d, a[0], a[1], b[0]);
  mma_m16n8k8(d, a[2], a[3], b[1]);
}

AIT_INLINE void mma(i8x2, float* d, const uint32_t (&a)[4], const uint32_t* b) {
#pragma unroll
  for (int i = 0; i < 4; ++i) mma_m8n8k16(d + i % 2 * 2, a[i], b[i / 2]);
}

AIT_INLINE float low_of(uint32_t pair) { return widen(bf16(pair)); }
AIT_INLINE float high_of(uint32_t pair) { return widen(bf16(pair >> 16)); }

// The tensor cores take no bfloat16, so a lane fetches its two rows and its two columns from the lanes that hold them.
AIT_INLINE void mma(bf16, float* d, const uint32_t (&a)[4], const uint32_t* b) {
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
#pragma unroll 1
    for (int pair = 0; pair < 4; ++pair) {
      uint32_t rows[2], columns[2];
#pragma unroll
      for (int i = 0; i < 2; ++i) rows[i] = shuffle(a[2 * half + i], lane / 4 * 4 + pair), columns[i] = shuffle(b[half], (lane % 4 * 2 + i) * 4 + pair);
#pragma unroll
      for (int i = 0; i < 4; ++i) d[i] += low_of(rows[i / 2]) * low_of(columns[i % 2]) + high_of(rows[i / 2]) * high_of(columns[i % 2]);
    }
  }
}

AIT_INLINE uint32_t narrow_pair(f16, float low, float high) { return uint32_t(to_float16(low)) | uint32_t(to_float16(high)) << 16; }
AIT_INLINE uint32_t narrow_pair(bf16, float low, float high) { return uint32_t(to_bfloat16(low)) | uint32_t(to_bfloat16(high)) << 16; }
AIT_INLINE uint32_t subtract_pairs(bf16, uint32_t a, uint32_t b) { return narrow_pair(bf16(), low_of(a) - low_of(b), high_of(a) - high_of(b)); }
AIT_INLINE uint32_t multiply_pairs(bf16, uint32_t a, uint32_t b) { return narrow_pair(bf16(), low_of(a) * low_of(b), high_of(a) * high_of(b)); }

}  // namespace ait
