// A failure is a status for the program and a message, kept for each thread, for people.
#pragma once

#include "runtime/abi.h"

namespace ait {

__attribute__((format(printf, 2, 3))) ait_status fail(ait_status status, const char* format, ...);

}  // namespace ait

#define AIT_TRY(call)                                       \
  do {                                                      \
    if (const ait_status failure = (call)) return failure;  \
  } while (false)
