// Tensors in the host's memory, and the safetensors format.
#pragma once

#include <string.h>

#include <algorithm>
#include <map>

#include "runner/json.h"
#include "runtime/types.h"

namespace runner {

struct Tensor {
  ait_tensor form = {};  // its data is not used
  std::string bytes;
};
using Tensors = std::map<std::string, Tensor>;

inline uint64_t read_length(std::string_view bytes) {
  uint64_t length;
  memcpy(&length, bytes.data(), sizeof length);
  return length;
}

inline std::string length_bytes(uint64_t length) { return {reinterpret_cast<const char*>(&length), sizeof length}; }

inline Tensor read_tensor(const Json& entry, std::string_view data) {
  const auto refusal = [&](const char* why) { return std::runtime_error("tensor '" + entry.key + "' " + why); };
  Tensor tensor;
  for (int code = AIT_FLOAT32; code <= AIT_UINT8; ++code) {
    if (entry.member("dtype", Json::kText).text == ait::describe(code).in_safetensors) tensor.form.dtype = code;
  }
  if (!tensor.form.dtype) throw refusal("has a type that no model takes");
  int64_t bytes = ait::describe(tensor.form.dtype).size;
  for (const Json& size : entry.member("shape", Json::kList).items) {
    if (tensor.form.rank == AIT_MAX_RANK) throw refusal("has too many axes");
    tensor.form.shape[tensor.form.rank++] = size.count();
    if (__builtin_mul_overflow(bytes, size.count(), &bytes)) throw refusal("is too large");
  }
  const std::vector<Json>& ends = entry.member("data_offsets", Json::kList).items;
  if (ends.size() != 2 || ends[1].count() - ends[0].count() != bytes) throw refusal("has the wrong number of bytes");
  if (uint64_t(ends[1].count()) > data.size()) throw refusal("is cut short");
  tensor.bytes = data.substr(ends[0].count(), bytes);
  if (tensor.form.dtype == AIT_BOOL && tensor.bytes.find_first_not_of("\0\1", 0, 2) != std::string::npos)
    throw refusal("has a bool that is neither 0 nor 1");
  return tensor;
}

inline Tensors read_tensors(std::string_view file) {
  if (file.size() < 8 || read_length(file) > file.size() - 8) throw std::runtime_error("it is not a safetensors file");
  const Json header = JsonReader::read(file.substr(8, read_length(file)));
  if (header.kind != Json::kObject) throw std::runtime_error("it is not a safetensors file");
  const std::string_view data = file.substr(8 + read_length(file));
  Tensors tensors;
  size_t total = 0;
  for (const Json& entry : header.items) {
    if (entry.key == "__metadata__") continue;
    const auto [place, is_new] = tensors.emplace(entry.key, read_tensor(entry, data));
    if (!is_new || (total += place->second.bytes.size()) > data.size())
      throw std::runtime_error("tensor '" + entry.key + "' repeats or overlaps another");
  }
  return tensors;
}

inline std::string shape_text(const ait_tensor& form, const char* separator) {
  std::string text;
  for (int axis = 0; axis < form.rank; ++axis) text += (axis ? separator : "") + std::to_string(form.shape[axis]);
  return text;
}

// The widest types come first, which keeps every tensor aligned.
inline std::string write_tensors(const Tensors& tensors) {
  std::string header, data;
  for (const int size : {8, 4, 2, 1}) {
    for (const auto& [name, tensor] : tensors) {
      const ait::DType type = ait::describe(tensor.form.dtype);
      if (type.size != size) continue;
      header += (header.empty() ? "" : ",") + quoted(name) + ":{\"dtype\":" + quoted(type.in_safetensors);
      header += ",\"shape\":[" + shape_text(tensor.form, ",") + "],\"data_offsets\":[" + std::to_string(data.size());
      data += tensor.bytes;
      header += "," + std::to_string(data.size()) + "]}";
    }
  }
  header = "{" + header + "}";
  header.resize((header.size() + 7) / 8 * 8, ' ');
  return length_bytes(header.size()) + header + data;
}

}  // namespace runner
