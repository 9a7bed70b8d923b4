// Memory on a model's device: from the caller's allocator, or else from the back end's.
#pragma once

#include <memory>

#include "runtime/backend.h"
#include "runtime/status.h"

namespace ait {

class Allocator {
 public:
  struct Release {
    const Allocator* allocator;
    void operator()(char* data) const { allocator->release(data); }
  };
  using Block = std::unique_ptr<char, Release>;

  Allocator(int device, const ait_allocator& callers) : device_(device), callers_(callers) {}

  int device() const { return device_; }
  bool is_callers() const { return callers_.allocate; }

  ait_status allocate(size_t bytes, const char* purpose, Block* block) const {
    const size_t asked = bytes ? bytes : 1;
    void* data = is_callers() ? callers_.allocate(callers_.context, asked) : backend::allocate(device_, asked);
    if (!data) return fail(AIT_OUT_OF_MEMORY, "cannot allocate %zu bytes for %s", bytes, purpose);
    Block owned(static_cast<char*>(data), {this});
    if (reinterpret_cast<uintptr_t>(data) % AIT_ALIGNMENT)
      return fail(AIT_MISALIGNED, "the allocator's memory for %s is not aligned to %d bytes", purpose, AIT_ALIGNMENT);
    *block = std::move(owned);
    return AIT_OK;
  }

  void release(void* data) const { is_callers() ? callers_.release(callers_.context, data) : backend::release(device_, data); }

 private:
  const int device_;
  const ait_allocator callers_;
};

}  // namespace ait
