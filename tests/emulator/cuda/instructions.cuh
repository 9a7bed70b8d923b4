// Takes the place of the header whose functions are PTX.
#pragma once

#include "cuda/chunk.cuh"
#include "kernels/coding.h"
#include "lanes.h"

namespace ait {

inline uint32_t shared_memory() { return emulator::kSharedStart; }
inline char* shared_memory_pointer() { return emulator::in_shared(emulator::kSharedStart); }
inline Chunk load_shared(uint32_t from) { return *reinterpret_cast<Chunk*>(emulator::in_shared(from)); }
inline void store_shared(uint32_t to, Chunk x) { memcpy(emulator::in_shared(to), &x, sizeof x); }

inline void load_matrices(uint32_t (&to)[4], uint32_t address) { emulator::load_matrices(to, address, false); }
inline void load_transposed_matrices(uint32_t (&to)[4], uint32_t address) { emulator::load_matrices(to, address, true); }

template <class T>
void mma_of_codes(float* d, const uint32_t* a, const uint32_t* b) {
  float left[16], right[8];
  for (int i = 0; i < 24; ++i) {
    const uint8_t byte = (i < 16 ? a[i / 4] : b[i / 4 - 4]) >> i % 4 * 8;
    (i < 16 ? left[i] : right[i - 16]) = std::is_same_v<T, f8> ? widen(f8(byte)) : int8_t(byte);
  }
  emulator::mma_of_codes(d, left, right, std::is_same_v<T, int8_t>);
}

template <class T>
uint32_t narrow_pair(T, float low, float high) {
  const auto bits = [](float x) -> uint32_t {
    return std::is_same_v<T, bf16> ? bit_cast<uint16_t>(to_bfloat16(x)) : bit_cast<uint16_t>(to_float16(x));
  };
  return bits(low) | bits(high) << 16;
}

template <class T, class Operation>
uint32_t on_pairs(T, uint32_t a, uint32_t b, const Operation& operation) {
  return narrow_pair(T(), operation(widen(T(a)), widen(T(b))), operation(widen(T(a >> 16)), widen(T(b >> 16))));
}

template <class T>
uint32_t subtract_pairs(T, uint32_t a, uint32_t b) { return on_pairs(T(), a, b, [](float x, float y) { return x - y; }); }

template <class T>
uint32_t multiply_pairs(T, uint32_t a, uint32_t b) { return on_pairs(T(), a, b, [](float x, float y) { return x * y; }); }

inline uint32_t masked_and_flipped(uint32_t x, uint32_t mask, uint32_t flips) { return (x & mask) ^ flips; }

inline uint32_t pick_bytes(uint32_t low, uint32_t high, uint32_t choices) {
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i) result |= uint32_t((uint64_t(high) << 32 | low) >> (choices >> 4 * i & 7) * 8 & 0xFF) << 8 * i;
  return result;
}

inline float multiply_toward_zero(float a, float b) { return emulator::truncated(double(a) * b); }

#if EMULATED_CAPABILITY >= 80

using emulator::commit_copies;

inline void copy_async(uint32_t to, const void* from, int bytes) { emulator::copy_async(to, from, bytes); }
inline void copy_async_if(bool exists, uint32_t to, const void* from) { copy_async(to, from, 16 * exists); }
inline void stream_async_if(bool exists, uint32_t to, const void* from) { copy_async_if(exists, to, from); }

template <int kPending>
void wait_for_copies() { emulator::wait_for_copies(kPending); }

template <class T>
void mma(T, float* d, const uint32_t (&a)[4], const uint32_t* b) { emulator::mma(d, a, b, std::is_same_v<T, bf16>); }

inline void mma(float, float* d, const uint32_t (&a)[4], const uint32_t* b) { emulator::mma_of_tf32(d, a, b); }
inline void mma(i8x2, float* d, const uint32_t (&a)[4], const uint32_t* b) { mma_of_codes<int8_t>(d, a, b); }
inline void mma(f8x2, float* d, const uint32_t (&a)[4], const uint32_t* b) { mma_of_codes<f8>(d, a, b); }

}  // namespace ait

#else

// Each is the first part of one of sm_80's, in the layout of its lanes too.
inline void mma_m16n8k8(float* d, uint32_t upper, uint32_t lower, uint32_t b) {
  const uint32_t left[4] = {upper, lower}, right[2] = {b};
  emulator::mma(d, left, right, false);
}

inline void mma_m8n8k16(float* d, uint32_t a, uint32_t b) {
  const uint32_t left[4] = {a}, right[2] = {b};
  float sums[4] = {d[0], d[1]};
  mma_of_codes<int8_t>(sums, left, right);
  memcpy(d, sums, 2 * sizeof(float));
}

}  // namespace ait

#include "cuda/turing.cuh"

#endif
