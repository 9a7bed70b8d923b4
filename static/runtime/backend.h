// What the runtime needs from a device. A library links one implementation.
#pragma once

#include "runtime/program.h"

namespace ait {
class Allocator;
class Weights;
}  // namespace ait

namespace ait::backend {

struct Device;     // holds the weights
struct Workspace;  // holds the arena, and in it the state

struct Call {
  int function;
  const int64_t* dims;
  void* const* buffers;  // the inputs, then the outputs
  const int64_t* bytes;  // of each buffer
};

// If so, `run` has finished, and its faults are known, when it returns; and the weights are read where they lie.
extern const bool kIsHost;

ait_status check_process();  // fails if this process cannot use the device at all
ait_status choose_variant(const Program& program, int number, const Variant** variant);
ait_status open(const Program& program, const Variant& variant, const Allocator& allocator, Weights& weights, Device** device);
void close(Device* device);
void name_device(int number, char* name, size_t capacity);  // as its maker does; unchanged if that is unknown

int thread_count(int wanted);
size_t workspace_bytes(const Program& program, int threads);
// `is_borrowed` says that the memory may be reused as soon as the workspace has been destroyed.
ait_status create(Device& device, int threads, char* memory, bool is_borrowed, Workspace** workspace);
void destroy(Workspace* workspace);
ait_status reset(Workspace& workspace);
ait_status run(Workspace& workspace, const Call& call, void* stream);
ait_status wait(Workspace& workspace, void* stream);
// These keep a GPU busy between a task's calls. `send` enqueues a copy from the host, whose source must stay until that has run.
// `copy_aside` copies at once and waits for that alone, whatever kernels are running.
// `fetch` does so once the stream has reached its last `note_progress`, whatever has been enqueued since.
ait_status send(Workspace& workspace, void* to, const void* from, size_t bytes, void* stream);
ait_status copy_aside(Workspace& workspace, void* to, const void* from, size_t bytes);
ait_status note_progress(Workspace& workspace, void* stream);
ait_status fetch(Workspace& workspace, void* to, const void* from, size_t bytes);
int32_t* faults(Workspace& workspace);
bool may_have_changed_state(const Workspace& workspace);  // in the last call of a function that changes it

char* state(Workspace& workspace);
ait_status settle(Workspace& workspace, void* stream);  // waits for the stream, and for the last call on any other
ait_status copy_state(Workspace& workspace, void* to, const void* from);  // as many bytes as the state has; it waits
ait_status write_state(Workspace& workspace, int64_t offset, const void* from, size_t bytes);  // after the last call; it waits

void* allocate(int device, size_t bytes);  // null if there is not that much
void release(int device, void* data);
ait_status copy(int device, void* to, const void* from, size_t bytes);

}  // namespace ait::backend
