// The two products of attention_mma.cuh for one block of keys, in float32 or TF32: see tf32.cuh.
#pragma once

#include "cuda/softmax.cuh"
#include "cuda/tf32.cuh"

namespace ait {

constexpr int kFloatStretch = 32;  // of the depth, after which sums leave the tensor cores

template <class Op, class Shape>
AIT_INLINE void multiply_float_keys(float (&scores)[Shape::kKeys / 2], uint32_t queries, uint32_t keys) {
  const int lane = threadIdx.x % 32;
  float corrections[Shape::kKeys / 2] = {};
#pragma unroll
  for (int first = 0; first < Op::kHead; first += kFloatStretch) {
    float of_stretch[Shape::kKeys / 2] = {};
#pragma unroll
    for (int k = first; k < first + kFloatStretch && k < Op::kHead; k += 8) {
      uint32_t a[4], b[4];
      load_matrices(a, queries + lane % 16 * Shape::kPitch + (k + lane / 16 * 4) * 4);
#pragma unroll
      for (int key = 0; key < Shape::kKeys; key += 16) {
        load_matrices(b, keys + (key + lane / 16 * 8 + lane % 8) * Shape::kPitch + (k + lane / 8 % 2 * 4) * 4);
        mma_of_floats<Op::kSplitsFloats>(of_stretch + key / 2, corrections + key / 2, a, b);
      }
    }
#pragma unroll
    for (int i = 0; i < Shape::kKeys / 2; ++i) scores[i] += of_stretch[i];
  }
#pragma unroll
  for (int i = 0; i < Shape::kKeys / 2; ++i) scores[i] = corrected(scores[i], corrections[i]);
}

// A lane has the weights of keys 2q and 2q + 1 of each 8. They serve as its columns q and q + 4, and it reads values to match.
template <class Op, class Shape>
AIT_INLINE void multiply_float_values(float* sums, const float* weights, uint32_t values) {
  constexpr int kPitch = Shape::kValuePitch / 4;
  const int lane = threadIdx.x % 32;
  const uint32_t* own = reinterpret_cast<const uint32_t*>(shared_memory_pointer() + (values - shared_memory())) + lane % 4 * 2 * kPitch + lane / 4;
#pragma unroll
  for (int column = 0; column < Shape::kValueHead; column += 16) {
    float of_stretch[8] = {}, corrections[8] = {};
#pragma unroll
    for (int key = 0; key < kFloatStretch; key += 8) {
      uint32_t a[4], b[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        a[i] = bit_cast<uint32_t>(weights[key / 2 + i % 2 * 2 + i / 2]);
        b[i] = own[(key + i % 2) * kPitch + column + i / 2 * 8];
      }
      mma_of_floats<Op::kSplitsFloats>(of_stretch, corrections, a, b);
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) sums[column / 2 + i] += corrected(of_stretch[i], corrections[i]);
  }
}

template <class Op, class Shape>
AIT_INLINE void add_block_of_floats(RunningSoftmax<Op, Shape::kValueHead>& running, const float (&bias)[Shape::kKeys / 2],
                                    uint32_t queries, uint32_t keys, uint32_t values) {
  static_assert(Shape::kKeys == kFloatStretch);
  float scores[Shape::kKeys / 2] = {};
  multiply_float_keys<Op, Shape>(scores, queries, keys);
  running.weigh(scores, bias);
  multiply_float_values<Op, Shape>(running.sums, scores, values);
}

}  // namespace ait
