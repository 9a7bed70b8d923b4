// Inside the tasks a failure is an exception, which the C API turns back into a status.
#pragma once

#include <inttypes.h>
#include <stdio.h>

#include <string>
#include <string_view>

#include "runtime/abi.h"
#include "tasks/abi.h"

namespace ait {

struct Failure {
  ait_status status;
  std::string message;
};

// std::to_string would leave a unique symbol in a static library, which no tool can hide from the program that links it.
inline std::string decimal(int64_t number) {
  char text[24];
  return {text, size_t(snprintf(text, sizeof text, "%" PRId64, number))};
}

inline std::string in_quotes(std::string_view text) { return "'" + std::string(text.substr(0, 200)) + "'"; }

template <class T>
T* required(T* pointer, const char* name) {
  if (!pointer) throw Failure{AIT_NULL_POINTER, in_quotes(name) + " is null"};
  return pointer;
}

}  // namespace ait
