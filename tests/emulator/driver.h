// What the emulated CUDA runtime keeps account of, for tests to look at.
#pragma once

#include <stddef.h>

#include <atomic>

namespace emulator {

constexpr int kGpus = 2;

struct Context {
  int device;
  std::atomic<bool> exists{false};
  std::atomic<int> uses{0};  // calls of the runtime that needed it
};

inline Context primary_contexts[kGpus] = {{0}, {1}};
inline thread_local Context* current_context = nullptr;
inline std::atomic<size_t> pinned_bytes{0}, most_pinned_bytes{0};

}  // namespace emulator
