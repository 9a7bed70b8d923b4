// Lets a custom operator enqueue its work.
#pragma once

#include <math.h>

#include "ait_operator.h"
#include "gpu/device.h"

namespace ait {

// A failure also ends the call at once, or a graph without the operator's work could be kept and replayed.
template <class Op>
int custom(const Context& context, const Op& op) {
  ait_operator_context given = {sizeof given, context.stream};
  given.threads = 1;
  given.parallel_for = [](const ait_operator_context*, int64_t count, void (*task)(void*, int64_t), void* closure) {
    for (int64_t number = 0; number < count; ++number) task(closure, number);
  };
  return op.call(given) ? int(AIT_GPU(GetLastError)()) : kOperatorFailed;
}

}  // namespace ait
