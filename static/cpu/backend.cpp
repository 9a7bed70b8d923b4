// The CPU back end. It is compiled for the baseline instruction set, so that it can refuse an older CPU.
#include "runtime/backend.h"

#include <stdio.h>
#include <string.h>

#include "cpu/memory.h"
#include "cpu/thread_pool.h"
#include "runtime/cores.h"
#include "runtime/status.h"
#include "runtime/weights.h"

namespace ait {

void run_tasks(const Context& context, int64_t count, Task* task, const void* closure) {
  context.pool->run(count, task, closure);
}

namespace backend {
namespace {

size_t scratch_bytes(int threads) { return threads * kScratchFloats * sizeof(float); }

}  // namespace

const bool kIsHost = true;

struct Device {
  const Program& program;
  const Variant& variant;
  const char* weights;
};

// Its memory holds each thread's scratch space, the arena, the flags of the faults, and the results' sizes.
struct Workspace {
  const Device& device;
  char* arena;
  ThreadPool pool;
  bool has_changed_state = false;
};

ait_status check_process() { return AIT_OK; }

ait_status choose_variant(const Program& program, int number, const Variant** variant) {
  if (number) return fail(AIT_BAD_OPTION, "a CPU library has no device %d", number);
  const char* feature = nullptr;
  for (int i = 0; i < program.variants.count; ++i) {
    *variant = &program.variants[i];
    if (!(feature = program.variants[i].missing_cpu_feature())) return AIT_OK;
  }
  return fail(AIT_UNSUPPORTED_CPU, "this CPU lacks %s, which the library was built to use", feature);
}

ait_status open(const Program& program, const Variant& variant, const Allocator&, Weights& weights, Device** device) {
  AIT_TRY(weights.map());
  *device = new (std::nothrow) Device{program, variant, weights.data()};
  return *device ? AIT_OK : fail(AIT_OUT_OF_MEMORY, "the process is out of memory");
}

void close(Device* device) { delete device; }

void name_device(int, char* name, size_t capacity) {
  FILE* facts = fopen("/proc/cpuinfo", "re");
  if (!facts) return;
  for (char line[256], found[256]; fgets(line, sizeof line, facts);) {
    if (sscanf(line, "model name : %255[^\n]", found) == 1 || sscanf(line, "CPU part : %255[^\n]", found) == 1) {
      snprintf(name, capacity, "%s", found);
      break;
    }
  }
  fclose(facts);
}

int thread_count(int wanted) { return wanted ? wanted : cores::available(); }

size_t workspace_bytes(const Program& program, int threads) {
  return scratch_bytes(threads) + program.arena_bytes + (program.first_size() + program.size_count) * sizeof(int32_t);
}

ait_status create(Device& device, int threads, char* memory, bool, Workspace** result) {
  *result = new (std::nothrow) Workspace{device, memory + scratch_bytes(threads), {threads, reinterpret_cast<float*>(memory)}};
  if (!*result) return fail(AIT_OUT_OF_MEMORY, "the process is out of memory");
  memset(faults(**result), 0, device.program.faults.count * sizeof(int32_t));
  return AIT_OK;
}

void destroy(Workspace* workspace) { delete workspace; }

ait_status reset(Workspace& workspace) {
  const Program& program = workspace.device.program;
  const int64_t stored = program.stored_state_bytes;
  memcpy(workspace.arena, workspace.device.weights + program.info.weight_bytes - stored, stored);
  memset(workspace.arena + stored, 0, program.info.state_bytes - stored);
  return AIT_OK;
}

ait_status run(Workspace& workspace, const Call& call, void*) {
  const Device& device = workspace.device;
  const Context context{&workspace.pool, workspace.pool.threads()};
  void* const* outputs = call.buffers + device.program.functions[call.function].info.input_count;
  Frame frame{&context, call.function, call.dims, call.buffers, outputs, device.weights, workspace.arena, faults(workspace),
              faults(workspace) + device.program.first_size()};
  frame.is_host = true;
  frame.known_faults = device.program.faults.count;
  device.variant.launch(frame);
  workspace.has_changed_state = frame.has_changed_state;
  return AIT_OK;
}

ait_status write_state(Workspace& workspace, int64_t offset, const void* from, size_t bytes) {
  memcpy(workspace.arena + offset, from, bytes);
  return AIT_OK;
}

ait_status wait(Workspace&, void*) { return AIT_OK; }

ait_status send(Workspace&, void* to, const void* from, size_t bytes, void*) { return copy(0, to, from, bytes); }

ait_status copy_aside(Workspace&, void* to, const void* from, size_t bytes) { return copy(0, to, from, bytes); }

ait_status note_progress(Workspace&, void*) { return AIT_OK; }

ait_status fetch(Workspace&, void* to, const void* from, size_t bytes) { return copy(0, to, from, bytes); }

int32_t* faults(Workspace& workspace) {
  return reinterpret_cast<int32_t*>(workspace.arena + workspace.device.program.arena_bytes);
}

bool may_have_changed_state(const Workspace& workspace) { return workspace.has_changed_state; }

char* state(Workspace& workspace) { return workspace.arena; }

ait_status settle(Workspace&, void*) { return AIT_OK; }

ait_status copy_state(Workspace& workspace, void* to, const void* from) {
  return copy(0, to, from, workspace.device.program.info.state_bytes);
}

void* allocate(int, size_t bytes) { return memory::allocate(bytes); }

void release(int, void* data) { memory::release(data); }

ait_status copy(int, void* to, const void* from, size_t bytes) {
  memmove(to, from, bytes);
  return AIT_OK;
}

}  // namespace backend
}  // namespace ait
