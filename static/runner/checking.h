// Compares a model with eager PyTorch's recorded results, by the rules of aitbuild/measure/comparing.py.
#pragma once

#include <math.h>

#include "kernels/half.h"
#include "runner/condensed.h"
#include "runner/service.h"

namespace runner {

inline bool is_float(int32_t dtype) { return dtype <= AIT_BFLOAT16 || dtype == AIT_FLOAT64; }

inline long double number_at(const Tensor& tensor, size_t i) {
  const auto as = [&](auto value) { return memcpy(&value, &tensor.bytes[i * sizeof value], sizeof value), value; };
  switch (tensor.form.dtype) {
    case AIT_FLOAT16: return ait::widen(as(ait::f16()));
    case AIT_BFLOAT16: return ait::widen(as(ait::bf16()));
    case AIT_FLOAT32: return as(0.f);
    case AIT_FLOAT64: return as(0.);
    case AIT_INT64: return as(int64_t());
    case AIT_INT32: return as(int32_t());
    case AIT_INT16: return as(int16_t());
    case AIT_INT8: return as(int8_t());
    default: return as(uint8_t());
  }
}

struct Expected {
  const Tensor& values;
  const Tensor* slack;  // how far each element may move; infinity frees it
  long double fill;     // the magnitude from which elements are a mask's fill
};

struct Difference {
  double error;  // for integers, the share of elements that differ
  bool has_content;
};

inline Difference difference_of(const Tensor& result, const Expected& expected) {
  constexpr int kOneElement = 10, kTail = 300;
  const int32_t type = result.form.dtype;
  const size_t count = count_of(result);
  const bool is_comparable = is_float(type) ? is_float(expected.values.form.dtype) : type == expected.values.form.dtype;
  if (!is_comparable) return {INFINITY, true};
  if (shape_text(result.form, ",") != shape_text(expected.values.form, ",")) {
    bool is_free = expected.slack;  // as when a near tie decides its size
    for (size_t i = 0; is_free && i < count_of(*expected.slack); ++i) is_free = isinf(number_at(*expected.slack, i));
    return is_free ? Difference{0, false} : Difference{INFINITY, true};
  }
  if (expected.slack && count_of(*expected.slack) != count) throw damaged_results();
  bool has_content = false, has_other_specials = false;
  const auto for_each = [&](const auto& visit) {  // in long double, in which no square of a double overflows
    for (size_t i = 0; i < count; ++i) {
      const long double got = number_at(result, i), wanted = number_at(expected.values, i);
      const long double slack = expected.slack ? number_at(*expected.slack, i) : 0;
      if (!isfinite(slack)) continue;
      if (isfinite(got - wanted)) visit(fmaxl(fabsl(got - wanted) - slack, 0), fabsl(wanted));
      else has_other_specials |= got != wanted && !(isnan(got) && isnan(wanted));
    }
  };
  long double differing = 0, ordinary = 0, gaps = 0, sizes = 0, total_gap = 0, worst = 0;
  for_each([&](long double gap, long double size) {
    has_content |= size > 0, differing += gap > 0;
    if (size < expected.fill) ++ordinary, gaps += gap * gap, sizes += size * size, total_gap += gap;
  });
  if (has_other_specials) return {INFINITY, true};
  if (!is_float(type) && expected.slack) {
    size_t near_ties = 0;
    for (size_t i = 0; i < count; ++i) near_ties += !isfinite(number_at(*expected.slack, i));
    if (differing <= (near_ties + 3) / 4) differing = 0;
  }
  if (!differing || !is_float(type)) return {double(differing ? differing / count : 0), has_content};
  const long double typical = ordinary ? sqrtl(sizes / ordinary) : 0;
  for_each([&](long double gap, long double size) { worst = gap > 0 ? fmaxl(worst, gap / (size + typical)) : worst; });
  const long double usual = typical > 0 ? total_gap / ordinary / typical : 0;
  return {double(fmaxl(gaps > 0 ? sqrtl(gaps / sizes) : 0, (worst - kTail * usual) / kOneElement)), has_content};
}

// The number of the function that a case calls, or -1 if there is no such case.
inline int32_t recorded_function(const Tensors& recorded, int number) {
  const auto found = recorded.find(std::to_string(number) + "/function");
  if (found == recorded.end()) return recorded.count(std::to_string(number) + "/output/0") ? 0 : -1;
  if (count_of(found->second) != 1 || !(number_at(found->second, 0) >= 0 && number_at(found->second, 0) <= INT32_MAX))
    throw damaged_results();
  return number_at(found->second, 0);
}

inline Tensors recorded_inputs(const ait_function_info& info, const Tensors& recorded, int number) {
  Tensors inputs;
  for (int i = 0; i < info.input_count; ++i) {
    const std::string key = std::to_string(number) + "/input/" + std::to_string(i);
    const auto found = recorded.find(key), shape = recorded.find(key + "/shape");
    if (found == recorded.end()) continue;
    inputs[info.inputs[i].name] = shape == recorded.end() ? found->second : repeated(found->second, shape->second);
  }
  return inputs;
}

// Empty if no case calls that function.
inline Tensors first_recorded_inputs(const aitbuild::Model& model, int32_t function, const Tensors& recorded) {
  for (int number = 0; recorded_function(recorded, number) >= 0; ++number) {
    if (recorded_function(recorded, number) == function) return recorded_inputs(model.function_info(function), recorded, number);
  }
  return {};
}

// Prints a line for each result.
inline bool check(Service& service, const Tensors& recorded, double tolerance) {
  bool passed = true;
  int number = 0;
  for (; recorded_function(recorded, number) >= 0; ++number) {
    const int32_t function = recorded_function(recorded, number);
    const ait_function_info& info = service.model().function_info(function);
    const std::string prefix = service.model().info().function_count > 1 ? info.name + std::string(".") : "";
    const auto find = [&](const std::string& key) {
      const auto found = recorded.find(std::to_string(number) + "/" + key);
      return found == recorded.end() ? nullptr : &found->second;
    };
    const Tensors inputs = recorded_inputs(info, recorded, number);
    if (!find("continues")) service.reset();
    Tensors results;
    try {
      results = service.run(function, inputs);
    } catch (const aitbuild::Error& error) {
      if (!find("large") || (error.status != AIT_OVERFLOW && error.status != AIT_STATE_SPOILED)) throw;
      printf("case %d: nothing compared (%s)\n", number, error.what());
      continue;
    }
    const auto compare = [&](const std::string& name, const std::string& key, const Tensor* otherwise) {
      const Tensor *values = find(key) ? find(key) : otherwise, *fill = find(key + "/fill");
      if (!values) throw std::runtime_error("the recorded results have no '" + name + "'");
      const Tensor& result = results.at(name);
      const Expected expected{*values, find(key + "/slack"), fill && count_of(*fill) ? number_at(*fill, 0) : INFINITY};
      const Tensor* shape = find(key + "/shape");
      const bool is_sampled = shape && shape_text(whole_form(result, *shape), ",") == shape_text(result.form, ",");
      const Difference found = is_sampled ? difference_of(sample_of(result), expected) : difference_of(result, expected);
      const Tensor* noise = find("noise");  // of a library that rounds its activations
      const double limit = is_float(result.form.dtype) ? fmax(tolerance, noise && count_of(*noise) ? number_at(*noise, 0) : 0) : 0;
      const char* verdict = !(found.error <= limit) ? "MISMATCH" : found.has_content ? "ok" : "nothing compared";
      printf("case %d, %s [%s]: relative error %.1e, tolerance %.1e: %s\n", number, (prefix + name).c_str(),
             shape_text(result.form, ", ").c_str(), found.error, limit, verdict);
      passed &= found.error <= limit;
    };
    for (int i = 0; i < info.output_count; ++i) compare(info.outputs[i].name, "output/" + std::to_string(i), nullptr);
    for (int i = 0; i < info.input_count; ++i) {
      const std::string position = std::to_string(i);
      if (info.inputs[i].is_written)
        compare(std::string("changed/") + info.inputs[i].name, "changed/" + position, find("input/" + position));
    }
  }
  if (!number) throw std::runtime_error("the file has no recorded results");
  return passed;
}

}  // namespace runner
