// How a CPU kernel spreads its work over the session's threads.
#pragma once

#include "kernels/indices.h"
#include "runtime/kernel.h"

namespace ait {

class ThreadPool;

constexpr int64_t kScratchFloats = 1 << 19;  // for each thread

struct Context {
  ThreadPool* pool;
  int threads;
};

using Task = void(const void* closure, int64_t number, float* scratch);

void run_tasks(const Context& context, int64_t count, Task* task, const void* closure);

template <class Function>
void parallel_for(const Context& context, int64_t count, const Function& function) {
  Task* task = [](const void* closure, int64_t number, float* scratch) {
    (*static_cast<const Function*>(closure))(number, scratch);
  };
  run_tasks(context, count, task, &function);
}

}  // namespace ait
