// Compares a model with eager PyTorch's recorded results, by the rules of aitbuild/measure/verify.py.
#pragma once

#include <math.h>

#include "kernels/half.h"
#include "runner/service.h"

namespace runner {

inline bool is_float(int32_t dtype) { return dtype <= AIT_BFLOAT16 || dtype == AIT_FLOAT64; }

inline double float_at(const Tensor& tensor, size_t i) {
  const auto as = [&](auto value) { return memcpy(&value, &tensor.bytes[i * sizeof value], sizeof value), value; };
  if (tensor.form.dtype == AIT_FLOAT16) return ait::widen(as(ait::f16()));
  if (tensor.form.dtype == AIT_BFLOAT16) return ait::widen(as(ait::bf16()));
  return tensor.form.dtype == AIT_FLOAT32 ? as(0.f) : as(0.);
}

// For integers, the share of elements that differ.
inline double relative_error(const Tensor& result, const Tensor& expected) {
  const int32_t type = result.form.dtype;
  const bool is_comparable = is_float(type) ? is_float(expected.form.dtype) : type == expected.form.dtype;
  if (!is_comparable || shape_text(result.form, ",") != shape_text(expected.form, ",")) return INFINITY;
  const size_t size = ait::describe(type).size, count = result.bytes.size() / size;
  long double difference = 0, norm = 0;  // in which no square of a double overflows
  for (size_t i = 0; i < count; ++i) {
    if (!is_float(type)) {
      difference += memcmp(&result.bytes[i * size], &expected.bytes[i * size], size) != 0;
    } else if (const long double got = float_at(result, i), wanted = float_at(expected, i); isfinite(got - wanted)) {
      difference += (got - wanted) * (got - wanted), norm += wanted * wanted;
    } else if (got != wanted && !(isnan(got) && isnan(wanted))) {
      return INFINITY;
    }
  }
  return difference == 0 ? 0 : is_float(type) ? sqrtl(difference / norm) : difference / count;
}

// Empty if there is no such case.
inline Tensors recorded_inputs(const ait_model_info& info, const Tensors& recorded, int number) {
  Tensors inputs;
  for (int i = 0; i < info.input_count; ++i) {
    const auto found = recorded.find(std::to_string(number) + "/input/" + std::to_string(i));
    if (found != recorded.end()) inputs[info.inputs[i].name] = found->second;
  }
  return inputs;
}

// Prints a line for each result.
inline bool check(Service& service, const Tensors& recorded, double tolerance) {
  const ait_model_info& info = service.info();
  bool passed = true;
  int number = 0;
  for (; recorded.count(std::to_string(number) + "/output/0"); ++number) {
    const auto find = [&](const char* role, int i) { return recorded.find(std::to_string(number) + role + std::to_string(i)); };
    const Tensors inputs = recorded_inputs(info, recorded, number);
    if (!recorded.count(std::to_string(number) + "/continues")) service.reset();
    const Tensors results = service.run(inputs);
    const auto compare = [&](const std::string& name, Tensors::const_iterator expected) {
      if (expected == recorded.end()) throw std::runtime_error("the recorded results have no '" + name + "'");
      const Tensor& result = results.at(name);
      const double error = relative_error(result, expected->second), limit = is_float(result.form.dtype) ? tolerance : 0;
      printf("case %d, %s [%s]: relative error %.1e, tolerance %.1e: %s\n", number, name.c_str(),
             shape_text(result.form, ", ").c_str(), error, limit, error <= limit ? "ok" : "MISMATCH");
      passed &= error <= limit;
    };
    for (int i = 0; i < info.output_count; ++i) compare(info.outputs[i].name, find("/output/", i));
    for (int i = 0; i < info.input_count; ++i) {
      const auto changed = find("/changed/", i);
      if (info.inputs[i].is_written)
        compare(std::string("changed/") + info.inputs[i].name, changed != recorded.end() ? changed : find("/input/", i));
    }
  }
  if (!number) throw std::runtime_error("the file has no recorded results");
  return passed;
}

}  // namespace runner
