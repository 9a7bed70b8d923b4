// ROCm's side of gpu/streaming.h.
#pragma once

#include "rocm/mfma.h"

namespace ait {

constexpr bool kHasDynamicMemory = false;

template <int kMostBytes>
AIT_INLINE char* block_memory() {
  __shared__ Chunk memory[kMostBytes / sizeof(Chunk)];
  return reinterpret_cast<char*>(memory);
}

// The steps that a lane has on their way, which wait in its registers.
template <int kSteps, int kThreads>
class WeightRing {
 public:
  static constexpr int kBytes = 0;

  AIT_INLINE void request(int step, int, const void* from, bool exists) { chunks_[step] = exists ? *static_cast<const Chunk*>(from) : Chunk{}; }
  AIT_INLINE Chunk take(int step, int) const { return chunks_[step]; }
  AIT_INLINE void finish() const {}

 private:
  Chunk chunks_[kSteps];
};

// Which of a tile's columns a lane reads, and which quarter of each step.
struct TileLane {
  static constexpr int kLines = 1;
  static AIT_INLINE int line(int) { return threadIdx.x % 16; }
  static AIT_INLINE int quarter() { return threadIdx.x / 16 % 4; }
};

template <class T, int kMostRows>
class TileSums {
 public:
  // A lane reads the activations of this many rows.
  static constexpr int kLaneRows = 1;
  static AIT_INLINE int row(int) { return TileLane::line(0); }
  static AIT_INLINE bool needs(int, int) { return true; }

  AIT_INLINE void add(const Chunk (&weights)[1], const Chunk (&activations)[1], int) { mfma(T(), sums_, weights[0], activations[0]); }

  template <class Visit>
  AIT_INLINE void for_each(int rows, const Visit& visit) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (TileLane::line(0) < rows) visit(TileLane::line(0), TileLane::quarter() * 4 + i, sums_[i]);
    }
  }

 private:
  Sums sums_ = {};
};

}  // namespace ait

#include "gpu/streaming.h"
