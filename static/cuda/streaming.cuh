// CUDA's side of gpu/streaming.h.
#pragma once

#include "cuda/instructions.cuh"
#include "gpu/device.h"

namespace ait {

constexpr bool kHasDynamicMemory = true;

template <int kMostBytes>
AIT_INLINE char* block_memory() { return shared_memory_pointer(); }

// The steps that a lane has on their way. They wait at the start of the block's memory, which leaves the registers to
// the next kernel's blocks. A lane reads only what it copied itself, and so needs no barrier.
template <int kSteps, int kThreads>
class WeightRing {
 public:
  static constexpr int kBytes = kSteps * 2 * kThreads * sizeof(Chunk);

  AIT_INLINE void request(int step, int line, const void* from, bool exists) {
    stream_async_if(exists, place(step, line), from);
    if (line == 1) commit_copies();
  }

  // Steps are taken in the order in which they were requested, and each is requested again before the next is taken.
  AIT_INLINE Chunk take(int step, int line) const {
    if (line == 0) wait_for_copies<kSteps - 1>();
    return load_shared(place(step, line));
  }

  AIT_INLINE void finish() const { wait_for_copies<0>(); }

 private:
  static AIT_INLINE uint32_t place(int step, int line) { return shared_memory() + ((step * 2 + line) * kThreads + threadIdx.x) * sizeof(Chunk); }
};

// The weights are the tensor cores' 16 rows, and the activations their 8 columns. Both operands split a chunk's depth
// in the same way, which is all that a sum needs, so no lane trades anything.
template <class T, int kMostRows>
class TileSums {
  static constexpr int kHalves = kMostRows > 8 ? 2 : 1;

 public:
  // A lane reads the activations of this many rows.
  static constexpr int kLaneRows = kHalves;
  static AIT_INLINE int row(int number) { return number * 8 + threadIdx.x % 32 / 4; }
  static AIT_INLINE bool needs(int number, int rows) { return number * 8 < rows; }

  AIT_INLINE void add(const Chunk (&weights)[2], const Chunk (&activations)[kLaneRows], int rows) {
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      if (half && !needs(half, rows)) break;
      const Chunk& x = activations[half];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const uint32_t a[4] = {weights[0][2 * i], weights[1][2 * i], weights[0][2 * i + 1], weights[1][2 * i + 1]};
        mma(T(), sums_[half][i], a, x.words + 2 * i);
      }
    }
  }

  template <class Visit>
  AIT_INLINE void for_each(int rows, const Visit& visit) const {
#pragma unroll
    for (int i = 0; i < kHalves * 4; ++i) {
      const int line = threadIdx.x % 32 / 4 + i / 2 % 2 * 8, row = i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2;
      if (row < rows) visit(row, line, sums_[i / 4][0][i % 4] + sums_[i / 4][1][i % 4]);
    }
  }

 private:
  float sums_[kHalves][2][4] = {};  // two chains, since each product waits for the one before it
};

// Exact float32, on the ordinary cores.
template <int kMostRows>
class TileSums<float, kMostRows> {
 public:
  static constexpr int kLaneRows = kMostRows;
  static AIT_INLINE int row(int number) { return number; }
  static AIT_INLINE bool needs(int number, int rows) { return number < rows; }

  AIT_INLINE void add(const Chunk (&weights)[2], const Chunk (&activations)[kLaneRows], int rows) {
#pragma unroll
    for (int row = 0; row < kMostRows; ++row) {
      if (!needs(row, rows)) break;
      const Chunk& x = activations[row];
#pragma unroll
      for (int i = 0; i < 8; ++i) sums_[row][i % 2] += bit_cast<float>(weights[i % 2][i / 2]) * bit_cast<float>(x[i / 2]);
    }
  }

  template <class Visit>
  AIT_INLINE void for_each(int rows, const Visit& visit) const {
#pragma unroll
    for (int i = 0; i < 2 * kMostRows; ++i) {
      if (i / 2 >= rows) break;
      float sum = sums_[i / 2][i % 2];
      sum += shuffle_xor(sum, 1), sum += shuffle_xor(sum, 2);
      if (threadIdx.x % 4 == 0) visit(i / 2, threadIdx.x % 32 / 4 + i % 2 * 8, sum);
    }
  }

 private:
  float sums_[kMostRows][2] = {};
};

// Which of a tile's columns a lane reads, and which quarter of each step.
struct TileLane {
  static constexpr int kLines = 2;
  static AIT_INLINE int line(int number) { return threadIdx.x % 32 / 4 + 8 * number; }
  static AIT_INLINE int quarter() { return threadIdx.x % 4; }
};

}  // namespace ait

#include "gpu/streaming.h"
