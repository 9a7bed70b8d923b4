// The element types' names and sizes.
#pragma once

#include "runtime/abi.h"

namespace ait {

struct DType {
  const char* name;
  int size;
  const char* in_safetensors;
};

constexpr DType kTypes[] = {{"no known type", 1, ""}, {"float32", 4, "F32"}, {"float16", 2, "F16"}, {"bfloat16", 2, "BF16"},
                            {"int64", 8, "I64"},      {"int32", 4, "I32"},   {"bool", 1, "BOOL"},   {"float64", 8, "F64"},
                            {"int16", 2, "I16"},      {"int8", 1, "I8"},     {"uint8", 1, "U8"}};

inline DType describe(int32_t dtype) { return kTypes[dtype >= AIT_FLOAT32 && dtype <= AIT_UINT8 ? dtype : 0]; }

inline int64_t byte_count(int32_t dtype, int32_t rank, const int64_t* shape) {
  int64_t bytes = describe(dtype).size;
  for (int axis = 0; axis < rank; ++axis) bytes *= shape[axis];
  return bytes;
}

inline int64_t byte_count(const ait_tensor& tensor) { return byte_count(tensor.dtype, tensor.rank, tensor.shape); }
inline int64_t largest_bytes(const ait_tensor_info& port) { return byte_count(port.dtype, port.rank, port.largest_shape); }

}  // namespace ait
