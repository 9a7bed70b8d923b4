// Calls a custom operator with the session's threads.
#pragma once

#include <math.h>

#include "ait_operator.h"
#include "cpu/context.h"
#include "kernels/math.h"

namespace ait {

template <class Op>
int custom(const Context& context, const Op& op) {
  ait_operator_context given = {sizeof given};
  given.threads = context.threads, given.reserved = &context;
  given.parallel_for = [](const ait_operator_context* own, int64_t count, void (*task)(void*, int64_t), void* closure) {
    if (count > 0) parallel_for(*static_cast<const Context*>(own->reserved), count, [&](int64_t number, float*) { task(closure, number); });
  };
  op.call(given);
  return 0;
}

}  // namespace ait
