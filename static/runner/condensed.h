// Tensors that were too large to record whole: see aitbuild/measure/keeping.py.
#pragma once

#include <numeric>

#include "runner/tensors.h"

namespace runner {

inline size_t count_of(const Tensor& tensor) { return tensor.bytes.size() / ait::describe(tensor.form.dtype).size; }

inline std::runtime_error damaged_results() { return std::runtime_error("the recorded results are damaged"); }

// The type of `part`, with the sizes that `shape` holds.
inline ait_tensor whole_form(const Tensor& part, const Tensor& shape) {
  if (shape.form.dtype != AIT_INT64 || count_of(shape) > AIT_MAX_RANK) throw damaged_results();
  ait_tensor form = {nullptr, part.form.dtype, int32_t(count_of(shape)), {}};
  memcpy(form.shape, shape.bytes.data(), shape.bytes.size());
  return form;
}

inline Tensor repeated(const Tensor& period, const Tensor& shape) {
  Tensor whole{whole_form(period, shape), {}};
  size_t bytes = ait::describe(period.form.dtype).size;
  for (int axis = 0; axis < whole.form.rank; ++axis) {
    if (__builtin_mul_overflow(bytes, whole.form.shape[axis], &bytes) || period.bytes.empty()) throw damaged_results();
  }
  whole.bytes.reserve(bytes);
  while (whole.bytes.size() < bytes) whole.bytes.append(period.bytes, 0, bytes - whole.bytes.size());
  return whole;
}

// The elements that `sample` in aitbuild/measure/recorded.py takes.
inline Tensor sample_of(const Tensor& whole) {
  constexpr size_t kSampled = 1 << 14;
  const size_t count = count_of(whole), size = ait::describe(whole.form.dtype).size;
  size_t stride = (count + kSampled - 1) / kSampled;
  while (std::gcd(stride, count) != 1) ++stride;
  Tensor sample{{nullptr, whole.form.dtype, 1, {}}, {}};
  for (size_t i = 0; i < count; i += stride, ++sample.form.shape[0]) sample.bytes.append(whole.bytes, i * size, size);
  return sample;
}

}  // namespace runner
