// What the runtime needs from a device. A library links one implementation.
#pragma once

#include "runtime/program.h"

namespace ait::backend {

struct Device;     // holds the weights
struct Workspace;  // holds the arena, and in it the state

struct Call {
  const int64_t* dims;
  void* const* buffers;  // the inputs, then the outputs
  const int64_t* bytes;  // of each buffer
};

// Whether `run` has finished, and its faults are known, when it returns.
extern const bool kIsSynchronous;

ait_status open(const Program& program, int number, Device** device);
void close(Device* device);
ait_status create(Device& device, int threads, Workspace** workspace);
void destroy(Workspace* workspace);
ait_status reset(Workspace& workspace);
ait_status run(Workspace& workspace, const Call& call, void* stream);
ait_status wait(Workspace& workspace, void* stream);
int32_t* faults(Workspace& workspace);
ait_status allocate(const Device& device, size_t bytes, void** data);
void release(const Device& device, void* data);
ait_status copy(const Device& device, void* to, const void* from, size_t bytes);

}  // namespace ait::backend
