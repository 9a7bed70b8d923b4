// The CPU back end. It is compiled for the baseline instruction set, so that it can refuse an older CPU.
#include "runtime/backend.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "cpu/thread_pool.h"
#include "runtime/status.h"

namespace ait {

void run_tasks(const Context& context, int64_t count, Task* task, const void* closure) {
  context.pool->run(count, task, closure);
}

namespace backend {
namespace {

int available_cores() {
  cpu_set_t allowed;
  int64_t cores = sched_getaffinity(0, sizeof allowed, &allowed) ? sysconf(_SC_NPROCESSORS_ONLN) : CPU_COUNT(&allowed);
  if (FILE* limits = fopen("/sys/fs/cgroup/cpu.max", "re")) {  // a container's share
    int64_t quota, period;
    if (fscanf(limits, "%" SCNd64 " %" SCNd64, &quota, &period) == 2 && period > 0)
      cores = index_min(cores, quota / period);
    fclose(limits);
  }
  return index_max<int64_t>(cores, 1);
}

// Pages that no call touches cost nothing, so an arena for the largest sizes is cheap for small ones.
struct Pages {
  size_t bytes;
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

  ~Pages() {
    if (start != MAP_FAILED) munmap(start, bytes);
  }
};

}  // namespace

const bool kIsSynchronous = true;

struct Device {
  const Program& program;
};

struct Workspace {
  const Program& program;
  int threads;
  size_t scratch_bytes = threads * kScratchFloats * sizeof(float);
  Pages pages{scratch_bytes + program.arena_bytes + program.faults.count * sizeof(int32_t)};
  std::unique_ptr<ThreadPool> pool = nullptr;

  char* arena() const { return static_cast<char*>(pages.start) + scratch_bytes; }
};

ait_status open(const Program& program, int number, Device** device) {
  if (number) return fail(AIT_BAD_OPTION, "a CPU library has no device %d", number);
  if (const char* feature = program.missing_cpu_feature()) {
    return fail(AIT_UNSUPPORTED_CPU, "this CPU lacks %s, which the library was built to use", feature);
  }
  *device = new (std::nothrow) Device{program};
  return *device ? AIT_OK : fail(AIT_OUT_OF_MEMORY, "the process is out of memory");
}

void close(Device* device) { delete device; }

ait_status create(Device& device, int threads, Workspace** result) {
  std::unique_ptr<Workspace> workspace(new (std::nothrow)
                                           Workspace{device.program, threads ? threads : available_cores()});
  if (workspace && workspace->pages.start != MAP_FAILED) {
    workspace->pool.reset(new (std::nothrow)
                              ThreadPool(workspace->threads, static_cast<float*>(workspace->pages.start)));
  }
  if (!workspace || !workspace->pool) {
    return fail(AIT_OUT_OF_MEMORY, "cannot allocate %" PRId64 " bytes of workspace", device.program.arena_bytes);
  }
  *result = workspace.release();
  return AIT_OK;
}

void destroy(Workspace* workspace) { delete workspace; }

ait_status reset(Workspace& workspace) {
  const Program& program = workspace.program;
  const int64_t stored = program.stored_state_bytes;
  memcpy(workspace.arena(), *program.weights + program.weight_bytes - stored, stored);
  memset(workspace.arena() + stored, 0, program.state_bytes - stored);
  return AIT_OK;
}

ait_status run(Workspace& workspace, const Call& call, void*) {
  const Program& program = workspace.program;
  const Context context{workspace.pool.get(), workspace.pool->threads()};
  void* const* outputs = call.buffers + program.inputs.count;
  Frame frame{&context, call.dims, call.buffers, outputs, *program.weights, workspace.arena(), faults(workspace), 0};
  program.launch(frame);
  return AIT_OK;
}

ait_status wait(Workspace&, void*) { return AIT_OK; }

int32_t* faults(Workspace& workspace) {
  return reinterpret_cast<int32_t*>(workspace.arena() + workspace.program.arena_bytes);
}

ait_status allocate(const Device&, size_t bytes, void** data) {
  return posix_memalign(data, 64, bytes) ? fail(AIT_OUT_OF_MEMORY, "cannot allocate %zu bytes", bytes) : AIT_OK;
}

void release(const Device&, void* data) { free(data); }

ait_status copy(const Device&, void* to, const void* from, size_t bytes) {
  memmove(to, from, bytes);
  return AIT_OK;
}

}  // namespace backend
}  // namespace ait
