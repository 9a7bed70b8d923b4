// The part of HIP's or CUDA's runtime that a library uses, as the vendor's own header declares it.
// Device memory is the heap, so AddressSanitizer knows the bounds of every buffer.
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#include <algorithm>
#include <chrono>
#include <vector>

#include "driver.h"
#include "gpu/runtime.h"
#include "lanes.h"

namespace {

using Clock = std::chrono::steady_clock;
using Error = AIT_GPU(Error_t);
using Stream = AIT_GPU(Stream_t);
constexpr Error kOk = AIT_GPU(Success);

struct Launch {
  emulator::Grid grid;
  emulator::Body* body;
  std::vector<char> arguments;
};
using Graph = std::vector<Launch>;

Graph*& capture_of(void* stream) {
  static Graph* none = nullptr;
  return stream ? *static_cast<Graph**>(stream) : none;
}

template <class T, class Value>
Error give(T* to, Value value) {
  *to = T(value);
  return kOk;
}

Error select(int number) {
  emulator::current_context = &emulator::primary_contexts[number];
  emulator::current_context->exists = true;
  return kOk;
}

// As CUDA's runtime does, it takes GPU 0 if the thread has no context.
Error use_context() {
  if (!emulator::current_context) select(0);
  ++emulator::current_context->uses;
  return kOk;
}

// Of the NVIDIA GPU that EMULATED_GPU names. Anything else is an A100.
int compute_capability() {
  const char* name = getenv("EMULATED_GPU");
  return name && !strncmp(name, "sm_", 3) ? atoi(name + 3) : 80;
}

size_t most_shared_bytes() {
  switch (compute_capability()) {
    case 75: return 64 << 10;
    case 80: return 163 << 10;
    case 100: return 227 << 10;
    default: return 99 << 10;
  }
}

Error allocate(void** data, size_t bytes) {
  use_context();
  if (posix_memalign(data, 256, bytes)) return AIT_GPU(ErrorMemoryAllocation);
  memset(*data, 0xFF, std::min<size_t>(bytes, 64 << 20));  // NaN, for a kernel that reads what nothing wrote
  return kOk;
}

}  // namespace

int emulator::launch(void* stream, const Grid& grid, Body* body, const void* arguments, size_t bytes) {
  use_context();
  if (grid.shared_bytes > most_shared_bytes()) return AIT_GPU(ErrorInvalidValue);
  const char* start = static_cast<const char*>(arguments);
  if (Graph* graph = capture_of(stream)) graph->push_back({grid, body, {start, start + bytes}});
  else run_grid(grid, body, arguments);
  return kOk;
}

extern "C" {

Error AIT_GPU(GetDeviceCount)(int* count) { return give(count, emulator::kGpus); }
Error AIT_GPU(GetDevice)(int* number) { return give(number, emulator::current_context ? emulator::current_context->device : 0); }
Error AIT_GPU(SetDevice)(int number) { return select(number); }
Error AIT_GPU(DeviceSynchronize)() { return kOk; }
Error AIT_GPU(GetLastError)() { return kOk; }
const char* AIT_GPU(GetErrorString)(Error) { return "an emulated error"; }

Error AIT_GPU(Malloc)(void** data, size_t bytes) { return allocate(data, bytes); }
Error AIT_GPU(Free)(void* data) { return free(data), kOk; }
Error AIT_GPU(MemsetAsync)(void* to, int value, size_t bytes, Stream) { return memset(to, value, bytes), kOk; }
Error AIT_GPU(Memcpy)(void* to, const void* from, size_t bytes, AIT_GPU(MemcpyKind)) { return memcpy(to, from, bytes), kOk; }
Error AIT_GPU(MemcpyAsync)(void* to, const void* from, size_t bytes, AIT_GPU(MemcpyKind), Stream) {
  return memcpy(to, from, bytes), use_context();
}

static Clock::time_point& time_of(AIT_GPU(Event_t) event) { return *reinterpret_cast<Clock::time_point*>(event); }
Error AIT_GPU(EventCreateWithFlags)(AIT_GPU(Event_t)* event, unsigned) { return give(event, new Clock::time_point); }
Error AIT_GPU(EventDestroy)(AIT_GPU(Event_t) event) { return delete &time_of(event), kOk; }
Error AIT_GPU(EventRecord)(AIT_GPU(Event_t) event, Stream) { return time_of(event) = Clock::now(), kOk; }
Error AIT_GPU(EventSynchronize)(AIT_GPU(Event_t)) { return kOk; }
Error AIT_GPU(EventElapsedTime)(float* milliseconds, AIT_GPU(Event_t) start, AIT_GPU(Event_t) end) {
  return *milliseconds = std::chrono::duration<float, std::milli>(time_of(end) - time_of(start)).count(), kOk;
}

Error AIT_GPU(StreamCreateWithFlags)(Stream* stream, unsigned) { return give(stream, new Graph*()), use_context(); }
Error AIT_GPU(StreamDestroy)(Stream stream) { return delete reinterpret_cast<Graph**>(stream), kOk; }
Error AIT_GPU(StreamSynchronize)(Stream) { return use_context(); }
Error AIT_GPU(ThreadExchangeStreamCaptureMode)(AIT_GPU(StreamCaptureMode)*) { return use_context(); }

Error AIT_GPU(StreamIsCapturing)(Stream stream, AIT_GPU(StreamCaptureStatus)* status) {
  return give(status, capture_of(stream) ? AIT_GPU(StreamCaptureStatusActive) : AIT_GPU(StreamCaptureStatusNone));
}

Error AIT_GPU(StreamBeginCapture)(Stream stream, AIT_GPU(StreamCaptureMode)) {
  return stream ? give(&capture_of(stream), new Graph) : AIT_GPU(ErrorStreamCaptureUnsupported);
}

Error AIT_GPU(StreamEndCapture)(Stream stream, AIT_GPU(Graph_t)* graph) {
  give(graph, capture_of(stream));
  return give(&capture_of(stream), nullptr);
}

Error AIT_GPU(GraphInstantiateWithFlags)(AIT_GPU(GraphExec_t)* result, AIT_GPU(Graph_t) graph, unsigned long long) {
  return give(result, new Graph(*reinterpret_cast<Graph*>(graph)));
}

Error AIT_GPU(GraphLaunch)(AIT_GPU(GraphExec_t) graph, Stream) {
  for (const Launch& launch : *reinterpret_cast<Graph*>(graph))
    emulator::run_grid(launch.grid, launch.body, launch.arguments.data());
  return kOk;
}

Error AIT_GPU(GraphDestroy)(AIT_GPU(Graph_t) graph) { return delete reinterpret_cast<Graph*>(graph), kOk; }
Error AIT_GPU(GraphExecDestroy)(AIT_GPU(GraphExec_t) graph) { return delete reinterpret_cast<Graph*>(graph), kOk; }

#ifdef __HIP_PLATFORM_AMD__

Error hipRuntimeGetVersion(int* version) { return give(version, 60000000); }
Error hipHostMalloc(void** data, size_t bytes, unsigned) { return allocate(data, bytes); }
Error hipHostFree(void* data) { return free(data), kOk; }
Error hipDeviceGetAttribute(int* value, hipDeviceAttribute_t, int) { return give(value, 4); }

Error hipGetDeviceProperties(hipDeviceProp_t* properties, int) {
  strcpy(properties->name, "an emulated GPU");
  strcat(strcpy(properties->gcnArchName, getenv("EMULATED_GPU")), ":sramecc+:xnack-");
  return kOk;
}

#else

Error cudaHostAlloc(void** data, size_t bytes, unsigned) {
  const Error error = allocate(data, bytes);
  if (!error) emulator::pinned_bytes += malloc_usable_size(*data);
  emulator::most_pinned_bytes = std::max<size_t>(emulator::most_pinned_bytes, emulator::pinned_bytes);
  return error;
}

Error cudaFreeHost(void* data) {
  emulator::pinned_bytes -= malloc_usable_size(data);
  return free(data), kOk;
}

Error cudaGetDeviceProperties(cudaDeviceProp* properties, int) { return strcpy(properties->name, "an emulated GPU"), kOk; }

Error cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: return give(value, compute_capability() / 10);
    case cudaDevAttrComputeCapabilityMinor: return give(value, compute_capability() % 10);
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor:
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: return give(value, most_shared_bytes());
    default: return give(value, 8);
  }
}

static CUresult get_context(emulator::Context** context) { return *context = emulator::current_context, CUDA_SUCCESS; }
static CUresult set_context(emulator::Context* context) { return emulator::current_context = context, CUDA_SUCCESS; }

Error cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned, unsigned long long,
                                       cudaDriverEntryPointQueryResult*) {
  if (!strcmp(name, "cuCtxGetCurrent")) return give(function, get_context);
  if (!strcmp(name, "cuCtxSetCurrent")) return give(function, set_context);
  return give(function, abort);  // no emulated kernel has a tensor map
}

#endif
}
