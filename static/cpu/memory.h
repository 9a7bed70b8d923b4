// The CPU's memory. A large block has a mapping of its own, in huge pages.
// On the heap, the request for those would outlive the block, and inflate whatever the program put there next.
#pragma once

#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "runtime/abi.h"

namespace ait::memory {

constexpr size_t kHugePage = 2 << 20;
#ifdef __SANITIZE_ADDRESS__
constexpr size_t kLeastMapped = SIZE_MAX;  // the sanitizer watches only the heap
#else
constexpr size_t kLeastMapped = kHugePage;
#endif

// It lies just before its block.
struct Origin {
  void* start;
  size_t mapped_bytes;  // 0 on the heap
};

// Pages that no call touches cost nothing, so an arena for the largest sizes is cheap for small ones.
inline void* allocate(size_t bytes) {
  if (bytes > SIZE_MAX - kHugePage) return nullptr;
  Origin origin{nullptr, bytes < kLeastMapped ? 0 : kHugePage + bytes};
  char* data;
  if (origin.mapped_bytes) {
    origin.start = mmap(nullptr, origin.mapped_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (origin.start == MAP_FAILED) return nullptr;
    data = static_cast<char*>(origin.start) + (kHugePage - reinterpret_cast<uintptr_t>(origin.start) % kHugePage);
    madvise(data, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  } else {
    if (posix_memalign(&origin.start, AIT_ALIGNMENT, AIT_ALIGNMENT + bytes)) return nullptr;
    data = static_cast<char*>(origin.start) + AIT_ALIGNMENT;
  }
  reinterpret_cast<Origin*>(data)[-1] = origin;
  return data;
}

inline void release(void* data) {
  const Origin origin = static_cast<Origin*>(data)[-1];
  if (origin.mapped_bytes) munmap(origin.start, origin.mapped_bytes);
  else free(origin.start);
}

}  // namespace ait::memory
