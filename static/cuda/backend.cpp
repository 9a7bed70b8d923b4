// The CUDA back end: weights and workspace on the device, and calls replayed as graphs.
#include "runtime/backend.h"

#include <memory>
#include <new>

#include "cuda/context.h"
#include "cuda/graph_cache.h"
#include "runtime/status.h"

namespace ait::backend {
namespace {

constexpr uintptr_t kAlignment = 16;  // which kernels take every buffer to have

ait_status check(int code, const char* doing) {
  const auto error = cudaError_t(code);
  if (error == cudaSuccess) return AIT_OK;
  cudaGetLastError();
  const bool is_absent =
      error == cudaErrorNoDevice || error == cudaErrorInsufficientDriver || error == cudaErrorStubLibrary;
  const ait_status status = is_absent                            ? AIT_NO_DEVICE
                            : error == cudaErrorMemoryAllocation ? AIT_OUT_OF_MEMORY
                                                                 : AIT_DEVICE_ERROR;
  return fail(status, "%s: %s", doing, cudaGetErrorString(error));
}

// Works on the model's device without disturbing the caller's choice of device, or a graph capture of theirs.
class OnDevice {
 public:
  explicit OnDevice(int number) : number_(number) {
    cudaThreadExchangeStreamCaptureMode(&mode_);
    if (cudaGetDevice(&before_) != cudaSuccess) before_ = number;
    cudaSetDevice(number);
  }

  ~OnDevice() {
    if (before_ != number_) cudaSetDevice(before_);
    cudaThreadExchangeStreamCaptureMode(&mode_);
  }

 private:
  int number_, before_ = 0;
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

template <auto kRelease>
struct Releaser {
  template <class T>
  void operator()(T* resource) const { kRelease(resource); }
};
using Memory = std::unique_ptr<char, Releaser<cudaFree>>;

ait_status allocate(Memory& memory, size_t bytes, const char* purpose) {
  void* data = nullptr;
  AIT_TRY(check(cudaMalloc(&data, bytes ? bytes : 1), purpose));
  memory.reset(static_cast<char*>(data));
  return AIT_OK;
}

ait_status copy_and_wait(void* to, const void* from, size_t bytes) {
  AIT_TRY(check(cudaMemcpy(to, from, bytes, cudaMemcpyDefault), "copying"));
  return check(cudaStreamSynchronize(nullptr), "copying");  // a copy from pageable memory may return early
}

ait_status check_architecture(const Program& program, int number) {
  int count = 0, major = 0, minor = 0;
  AIT_TRY(check(cudaGetDeviceCount(&count), "no usable NVIDIA GPU and driver"));
  if (number < 0 || number >= count)
    return fail(AIT_NO_DEVICE, "there is no GPU %d: this machine has %d", number, count);
  AIT_TRY(check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, number), "querying the GPU"));
  AIT_TRY(check(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, number), "querying the GPU"));
  const int found = 10 * major + minor, built = program.compute_capability;
  if (found == built || (found > built && program.runs_on_later)) return AIT_OK;
  return fail(AIT_WRONG_DEVICE, "the library was built for sm_%d, and GPU %d is sm_%d", built, number, found);
}

}  // namespace

const bool kIsSynchronous = false;

struct Device {
  const Program& program;
  int number;
  Context context = {};
  Memory weights = nullptr;
};

struct Workspace {
  const Device& device;
  const Program& program = device.program;
  const int buffer_count = program.inputs.count + program.outputs.count;
  Memory arena = nullptr;
  std::unique_ptr<int32_t, Releaser<cudaFreeHost>> faults = nullptr;  // host memory that kernels can write
  std::unique_ptr<CUstream_st, Releaser<cudaStreamDestroy>> capture_stream = nullptr;
  std::vector<void*> buffers = std::vector<void*>(buffer_count);
  std::vector<Memory> aligned_copies = std::vector<Memory>(buffer_count);
  GraphCache::Key key = GraphCache::Key(program.dims.count + buffer_count);
  GraphCache graphs{key.size()};

  ait_status enqueue(const int64_t* dims, cudaStream_t stream) {
    Context context = device.context;
    context.stream = stream;
    void* const* outputs = buffers.data() + program.inputs.count;
    Frame frame{&context, dims, buffers.data(), outputs, device.weights.get(), arena.get(), faults.get(), 0};
    program.launch(frame);
    return check(frame.error, "launching a kernel");
  }

  ait_status capture(const int64_t* dims, cudaGraphExec_t* result) {
    AIT_TRY(check(cudaStreamBeginCapture(capture_stream.get(), cudaStreamCaptureModeRelaxed), "capturing a graph"));
    const ait_status enqueued = enqueue(dims, capture_stream.get());
    cudaGraph_t captured = nullptr;
    const cudaError_t ended = cudaStreamEndCapture(capture_stream.get(), &captured);
    const std::unique_ptr<CUgraph_st, Releaser<cudaGraphDestroy>> graph(captured);
    AIT_TRY(enqueued);
    AIT_TRY(check(ended, "capturing a graph"));
    return check(cudaGraphInstantiateWithFlags(result, captured, 0), "instantiating a graph");
  }

  // A graph pays off only when it is replayed, so it is made when a call's dims and pointers come up again.
  ait_status replay_or_enqueue(const int64_t* dims, cudaStream_t stream) {
    cudaStreamCaptureStatus capturing = cudaStreamCaptureStatusNone;
    AIT_TRY(check(cudaStreamIsCapturing(stream, &capturing), "querying the stream"));
    if (capturing != cudaStreamCaptureStatusNone) return enqueue(dims, stream);
    std::transform(buffers.begin(), buffers.end(), std::copy_n(dims, program.dims.count, key.begin()),
                   [](void* buffer) { return reinterpret_cast<intptr_t>(buffer); });
    GraphCache::Entry& entry = graphs.use(key);
    if (entry.uses == 1) return enqueue(dims, stream);
    if (!entry.graph) AIT_TRY(capture(dims, &entry.graph));
    return check(cudaGraphLaunch(entry.graph, stream), "launching a graph");
  }
};

ait_status open(const Program& program, int number, Device** result) {
  AIT_TRY(check_architecture(program, number));
  const OnDevice on(number);
  std::unique_ptr<Device> device(new (std::nothrow) Device{program, number});
  if (!device) return fail(AIT_OUT_OF_MEMORY, "the process is out of memory");
  Context& context = device->context;
  AIT_TRY(check(cudaDeviceGetAttribute(&context.multiprocessors, cudaDevAttrMultiProcessorCount, number),
                "querying the GPU"));
  void** encode = reinterpret_cast<void**>(&context.encode_tensor_map);
  AIT_TRY(check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", encode, 12000, cudaEnableDefault, nullptr),
                "looking up a driver function"));
  AIT_TRY(allocate(device->weights, program.weight_bytes, "allocating the weights"));
  AIT_TRY(copy_and_wait(device->weights.get(), *program.weights, program.weight_bytes));
  *result = device.release();
  return AIT_OK;
}

void close(Device* device) {
  if (!device) return;
  const OnDevice on(device->number);
  delete device;
}

ait_status create(Device& device, int, Workspace** result) try {
  const OnDevice on(device.number);
  std::unique_ptr<Workspace> workspace(new Workspace{device});
  AIT_TRY(allocate(workspace->arena, device.program.arena_bytes, "allocating the workspace"));
  const int flags = device.program.faults.count + 1;
  void* faults = nullptr;
  AIT_TRY(check(cudaHostAlloc(&faults, flags * sizeof(int32_t), cudaHostAllocMapped), "allocating the workspace"));
  workspace->faults.reset(static_cast<int32_t*>(faults));
  std::fill_n(workspace->faults.get(), flags, 0);
  cudaStream_t stream = nullptr;
  AIT_TRY(check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream"));
  workspace->capture_stream.reset(stream);
  *result = workspace.release();
  return AIT_OK;
} catch (const std::bad_alloc&) {
  return fail(AIT_OUT_OF_MEMORY, "the process is out of memory");
}

void destroy(Workspace* workspace) {
  if (!workspace) return;
  const OnDevice on(workspace->device.number);
  delete workspace;
}

// It has no stream, so it waits for every call before it, and ends before any call after it begins.
ait_status reset(Workspace& workspace) {
  const OnDevice on(workspace.device.number);
  const Program& program = workspace.program;
  const int64_t stored = program.stored_state_bytes;
  char* state = workspace.arena.get();
  AIT_TRY(check(cudaDeviceSynchronize(), "waiting for the device"));
  AIT_TRY(check(cudaMemset(state + stored, 0, program.state_bytes - stored), "resetting the state"));
  return copy_and_wait(state, workspace.device.weights.get() + program.weight_bytes - stored, stored);
}

// A buffer that is not aligned for the kernels goes through an aligned copy. That is made once, for the
// largest sizes, because the caller's own graphs may hold its address.
ait_status run(Workspace& workspace, const Call& call, void* handle) {
  const OnDevice on(workspace.device.number);
  const auto stream = static_cast<cudaStream_t>(handle);
  const Program& program = workspace.program;
  for (int i = 0; i < workspace.buffer_count; ++i) {
    workspace.buffers[i] = call.buffers[i];
    if (reinterpret_cast<uintptr_t>(call.buffers[i]) % kAlignment == 0 || !call.bytes[i]) continue;
    const bool is_input = i < program.inputs.count;
    const Port& port = is_input ? program.inputs[i] : program.outputs[i - program.inputs.count];
    Memory& copy = workspace.aligned_copies[i];
    if (!copy) AIT_TRY(allocate(copy, port.largest_bytes, "allocating an aligned copy"));
    workspace.buffers[i] = copy.get();
    if (is_input)
      AIT_TRY(check(cudaMemcpyAsync(copy.get(), call.buffers[i], call.bytes[i], cudaMemcpyDefault, stream), "copying"));
  }
  AIT_TRY(workspace.replay_or_enqueue(call.dims, stream));
  for (int i = 0; i < workspace.buffer_count; ++i) {
    if (workspace.buffers[i] == call.buffers[i] || (i < program.inputs.count && !program.inputs[i].is_written)) continue;
    AIT_TRY(check(cudaMemcpyAsync(call.buffers[i], workspace.buffers[i], call.bytes[i], cudaMemcpyDefault, stream),
                  "copying"));
  }
  return AIT_OK;
}

ait_status wait(Workspace& workspace, void* stream) {
  const OnDevice on(workspace.device.number);
  return check(cudaStreamSynchronize(static_cast<cudaStream_t>(stream)), "waiting for the stream");
}

int32_t* faults(Workspace& workspace) { return workspace.faults.get(); }

ait_status allocate(const Device& device, size_t bytes, void** data) {
  const OnDevice on(device.number);
  return check(cudaMalloc(data, bytes), "allocating");
}

void release(const Device& device, void* data) {
  const OnDevice on(device.number);
  cudaFree(data);
}

ait_status copy(const Device& device, void* to, const void* from, size_t bytes) {
  const OnDevice on(device.number);
  return copy_and_wait(to, from, bytes);
}

}  // namespace ait::backend
