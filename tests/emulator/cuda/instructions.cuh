// Takes the place of the header whose functions are PTX.
#pragma once

#include "kernels/half.h"
#include "lanes.h"

namespace ait {

using emulator::commit_copies;

inline uint32_t shared_memory() { return emulator::kSharedStart; }
inline void copy_async(uint32_t to, const void* from, int elements) { emulator::copy_async(to, from, 2 * elements); }
inline void copy_async_if(bool exists, uint32_t to, const void* from) { copy_async(to, from, 8 * exists); }

template <int kPending>
void wait_for_copies() { emulator::wait_for_copies(kPending); }

inline void load_matrices(uint32_t (&to)[4], uint32_t address) { emulator::load_matrices(to, address, false); }
inline void load_transposed_matrices(uint32_t (&to)[4], uint32_t address) { emulator::load_matrices(to, address, true); }

template <class T>
void mma(T, float* d, const uint32_t (&a)[4], const uint32_t* b) { emulator::mma(d, a, b, std::is_same_v<T, bf16>); }

template <class T>
uint32_t narrow_pair(T, float low, float high) {
  const auto bits = [](float x) -> uint32_t {
    return std::is_same_v<T, bf16> ? bit_cast<uint16_t>(to_bfloat16(x)) : bit_cast<uint16_t>(to_float16(x));
  };
  return bits(low) | bits(high) << 16;
}

inline float fast_exp(float x) { return expf(x); }

}  // namespace ait
