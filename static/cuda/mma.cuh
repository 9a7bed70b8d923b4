// What the kernels that use mma.sync share.
#pragma once

#include "cuda/instructions.cuh"
#include "kernels/indices.h"

namespace ait {

// Copies a tile of kRows by kChunks chunks, of which `rows` by `columns` elements exist, with the whole block.
template <int kThreads, int kRows, int kChunks, class T, class I, class Place>
AIT_INLINE void copy_tile(const T* from, I stride, I rows, I columns, const Place& place) {
#pragma unroll
  for (int first = 0; first < kRows * kChunks; first += kThreads) {
    const unsigned number = first + threadIdx.x;
    const int row = number / kChunks, chunk = number % kChunks;
    if (kRows * kChunks % kThreads && row >= kRows) break;
    const int elements = row < rows ? int(index_max<I>(index_min<I>(columns - chunk * kPerChunk<T>, kPerChunk<T>), 0)) : 0;
    copy_async(place(row, chunk), elements ? from + row * stride + chunk * kPerChunk<T> : from, elements * sizeof(T));
  }
}

// 16 by 16 sums, from one load of A's matrices and one of B's.
template <class T>
AIT_INLINE void mma_pair(float* d, const uint32_t (&a)[4], const uint32_t (&b)[4]) {
  mma(T(), d, a, b);
  mma(T(), d + 4, a, b + 2);
}

}  // namespace ait
