// Inside the tasks a failure is an exception, which the C API turns back into a status.
#pragma once

#include <string>
#include <string_view>

#include "runtime/abi.h"
#include "tasks/abi.h"

namespace ait {

struct Failure {
  ait_status status;
  std::string message;
};

inline std::string in_quotes(std::string_view text) { return "'" + std::string(text.substr(0, 200)) + "'"; }

template <class T>
T* required(T* pointer, const char* name) {
  if (!pointer) throw Failure{AIT_NULL_POINTER, in_quotes(name) + " is null"};
  return pointer;
}

}  // namespace ait
