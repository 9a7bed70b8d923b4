// The back end for CUDA and ROCm: weights and workspace on the device, and calls replayed as graphs.
#include "runtime/backend.h"

#include <memory>
#include <new>

#include "gpu/graph_cache.h"
#include "gpu/vendor.h"
#include "runtime/status.h"

ait_status ait::check(int code, const char* doing) {
  const auto error = AIT_GPU(Error_t)(code);
  if (error == AIT_GPU(Success)) return AIT_OK;
  (void)AIT_GPU(GetLastError)();
  const ait_status status = vendor::means_no_device(error)       ? AIT_NO_DEVICE
                            : error == AIT_GPU(ErrorMemoryAllocation) ? AIT_OUT_OF_MEMORY
                                                                 : AIT_DEVICE_ERROR;
  return fail(status, "%s: %s", doing, AIT_GPU(GetErrorString)(error));
}

namespace ait::backend {
namespace {

using Stream = AIT_GPU(Stream_t);

constexpr uintptr_t kAlignment = 16;  // which kernels take every buffer to have

// Works on the model's device without disturbing the caller's choice of device, or a graph capture of theirs.
class OnDevice {
 public:
  explicit OnDevice(int number) : number_(number) {
    (void)AIT_GPU(ThreadExchangeStreamCaptureMode)(&mode_);
    if (AIT_GPU(GetDevice)(&before_) != AIT_GPU(Success)) before_ = number;
    (void)AIT_GPU(SetDevice)(number);
  }

  ~OnDevice() {
    if (before_ != number_) (void)AIT_GPU(SetDevice)(before_);
    (void)AIT_GPU(ThreadExchangeStreamCaptureMode)(&mode_);
  }

 private:
  int number_, before_ = 0;
  AIT_GPU(StreamCaptureMode) mode_ = AIT_GPU(StreamCaptureModeRelaxed);
};

template <auto kRelease>
struct Releaser {
  template <class T>
  void operator()(T* resource) const { (void)kRelease(resource); }
};
template <class Handle, auto kRelease>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Releaser<kRelease>>;
using Memory = Owned<char*, AIT_GPU(Free)>;

ait_status allocate(Memory& memory, size_t bytes, const char* purpose) {
  void* data = nullptr;
  AIT_TRY(check(AIT_GPU(Malloc)(&data, bytes ? bytes : 1), purpose));
  memory.reset(static_cast<char*>(data));
  return AIT_OK;
}

ait_status copy_and_wait(void* to, const void* from, size_t bytes) {
  AIT_TRY(check(AIT_GPU(Memcpy)(to, from, bytes, AIT_GPU(MemcpyDefault)), "copying"));
  return check(AIT_GPU(StreamSynchronize)(nullptr), "copying");  // a copy from pageable memory may return early
}

ait_status copy_on(Stream stream, void* to, const void* from, size_t bytes) {
  return check(AIT_GPU(MemcpyAsync)(to, from, bytes, AIT_GPU(MemcpyDefault), stream), "copying");
}

ait_status check_device(const Program& program, int number) {
  int count = 0;
  AIT_TRY(check(AIT_GPU(GetDeviceCount)(&count), vendor::kNoDevice));
  if (number < 0 || number >= count)
    return fail(AIT_NO_DEVICE, "there is no GPU %d: this machine has %d", number, count);
  return vendor::check_architecture(program, number);
}

}  // namespace

const bool kIsSynchronous = false;

struct Device {
  const Program& program;
  int number;
  bool replays_graphs = vendor::replays_graphs();
  Context context = {};
  Memory weights = nullptr;
};

struct Workspace {
  const Device& device;
  const Program& program = device.program;
  const int buffer_count = program.inputs.count + program.outputs.count;
  Memory arena = nullptr;
  Owned<int32_t*, vendor::release_flags> faults = nullptr;
  Owned<Stream, AIT_GPU(StreamDestroy)> capture_stream = nullptr;
  std::vector<void*> buffers = std::vector<void*>(buffer_count);
  std::vector<Memory> aligned_copies = std::vector<Memory>(buffer_count);
  GraphCache::Key key = GraphCache::Key(program.dims.count + buffer_count);
  GraphCache graphs{key.size()};

  ait_status enqueue(const int64_t* dims, Stream stream) {
    Context context = device.context;
    context.stream = stream;
    void* const* outputs = buffers.data() + program.inputs.count;
    Frame frame{&context, dims, buffers.data(), outputs, device.weights.get(), arena.get(), faults.get(), 0};
    program.launch(frame);
    return check(frame.error, "launching a kernel");
  }

  ait_status capture(const int64_t* dims, AIT_GPU(GraphExec_t)* result) {
    const auto mode = AIT_GPU(StreamCaptureModeRelaxed);
    AIT_TRY(check(AIT_GPU(StreamBeginCapture)(capture_stream.get(), mode), "capturing a graph"));
    const ait_status enqueued = enqueue(dims, capture_stream.get());
    AIT_GPU(Graph_t) captured = nullptr;
    const AIT_GPU(Error_t) ended = AIT_GPU(StreamEndCapture)(capture_stream.get(), &captured);
    const Owned<AIT_GPU(Graph_t), AIT_GPU(GraphDestroy)> graph(captured);
    AIT_TRY(enqueued);
    AIT_TRY(check(ended, "capturing a graph"));
    return check(AIT_GPU(GraphInstantiateWithFlags)(result, captured, 0), "instantiating a graph");
  }

  // A graph pays off only when it is replayed, so it is made when a call's dims and pointers come up again.
  ait_status replay_or_enqueue(const int64_t* dims, Stream stream) {
    if (!device.replays_graphs) return enqueue(dims, stream);
    AIT_GPU(StreamCaptureStatus) capturing = AIT_GPU(StreamCaptureStatusNone);
    AIT_TRY(check(AIT_GPU(StreamIsCapturing)(stream, &capturing), "querying the stream"));
    if (capturing != AIT_GPU(StreamCaptureStatusNone)) return enqueue(dims, stream);
    std::transform(buffers.begin(), buffers.end(), std::copy_n(dims, program.dims.count, key.begin()),
                   [](void* buffer) { return reinterpret_cast<intptr_t>(buffer); });
    GraphCache::Entry& entry = graphs.use(key);
    if (entry.uses == 1) return enqueue(dims, stream);
    if (!entry.graph) AIT_TRY(capture(dims, &entry.graph));
    return check(AIT_GPU(GraphLaunch)(entry.graph, stream), "launching a graph");
  }
};

ait_status open(const Program& program, int number, Device** result) {
  AIT_TRY(check_device(program, number));
  const OnDevice on(number);
  std::unique_ptr<Device> device(new (std::nothrow) Device{program, number});
  if (!device) return fail(AIT_OUT_OF_MEMORY, "the process is out of memory");
  AIT_TRY(vendor::describe(number, &device->context));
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
  AIT_TRY(check(vendor::allocate_flags(&faults, flags * sizeof(int32_t)), "allocating the workspace"));
  workspace->faults.reset(static_cast<int32_t*>(faults));
  std::fill_n(workspace->faults.get(), flags, 0);
  Stream stream = nullptr;
  AIT_TRY(check(AIT_GPU(StreamCreateWithFlags)(&stream, AIT_GPU(StreamNonBlocking)), "creating a stream"));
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
  AIT_TRY(check(AIT_GPU(DeviceSynchronize)(), "waiting for the device"));
  AIT_TRY(check(AIT_GPU(Memset)(state + stored, 0, program.state_bytes - stored), "resetting the state"));
  return copy_and_wait(state, workspace.device.weights.get() + program.weight_bytes - stored, stored);
}

// A buffer that is not aligned for the kernels goes through an aligned copy. That is made once, for the
// largest sizes, because the caller's own graphs may hold its address.
ait_status run(Workspace& workspace, const Call& call, void* handle) {
  const OnDevice on(workspace.device.number);
  const auto stream = static_cast<Stream>(handle);
  const Program& program = workspace.program;
  for (int i = 0; i < workspace.buffer_count; ++i) {
    workspace.buffers[i] = call.buffers[i];
    if (reinterpret_cast<uintptr_t>(call.buffers[i]) % kAlignment == 0 || !call.bytes[i]) continue;
    const bool is_input = i < program.inputs.count;
    const Port& port = is_input ? program.inputs[i] : program.outputs[i - program.inputs.count];
    Memory& copy = workspace.aligned_copies[i];
    if (!copy) AIT_TRY(allocate(copy, port.largest_bytes, "allocating an aligned copy"));
    workspace.buffers[i] = copy.get();
    if (is_input) AIT_TRY(copy_on(stream, copy.get(), call.buffers[i], call.bytes[i]));
  }
  AIT_TRY(workspace.replay_or_enqueue(call.dims, stream));
  for (int i = 0; i < workspace.buffer_count; ++i) {
    const bool is_written = i >= program.inputs.count || program.inputs[i].is_written;
    if (!is_written || workspace.buffers[i] == call.buffers[i]) continue;
    AIT_TRY(copy_on(stream, call.buffers[i], workspace.buffers[i], call.bytes[i]));
  }
  return AIT_OK;
}

ait_status wait(Workspace& workspace, void* stream) {
  const OnDevice on(workspace.device.number);
  return check(AIT_GPU(StreamSynchronize)(static_cast<Stream>(stream)), "waiting for the stream");
}

int32_t* faults(Workspace& workspace) { return workspace.faults.get(); }

ait_status allocate(const Device& device, size_t bytes, void** data) {
  const OnDevice on(device.number);
  return check(AIT_GPU(Malloc)(data, bytes), "allocating");
}

void release(const Device& device, void* data) {
  const OnDevice on(device.number);
  (void)AIT_GPU(Free)(data);
}

ait_status copy(const Device& device, void* to, const void* from, size_t bytes) {
  const OnDevice on(device.number);
  return copy_and_wait(to, from, bytes);
}

}  // namespace ait::backend
