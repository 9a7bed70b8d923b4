// What the two CUTLASS skeletons share. Their accumulators lie as ours do, so they read the same packed weights.
#pragma once

#include <cutlass/numeric_types.h>

#include "cuda/epilogue.cuh"

namespace ait {

template <class Op>
using CutlassElement = std::conditional_t<std::is_same_v<typename Op::B, f16>, cutlass::half_t, cutlass::bfloat16_t>;

template <class Op, class T>
AIT_SHARED_INLINE CutlassElement<Op>* for_cutlass(const T* data) {
  return reinterpret_cast<CutlassElement<Op>*>(const_cast<T*>(data));
}

}  // namespace ait
