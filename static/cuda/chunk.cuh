// The 16 bytes that a thread loads at once.
#pragma once

#include "kernels/portability.h"

namespace ait {

struct alignas(16) Chunk {
  uint32_t words[4];

  AIT_INLINE uint32_t& operator[](int i) { return words[i]; }
  AIT_INLINE uint32_t operator[](int i) const { return words[i]; }
};

template <class T>
constexpr int kPerChunk = sizeof(Chunk) / sizeof(T);

}  // namespace ait
