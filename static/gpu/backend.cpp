// The back end for CUDA and ROCm: weights and workspace on the device, and calls replayed as graphs.
#include "runtime/backend.h"

#include <pthread.h>
#include <stdio.h>

#include <memory>
#include <new>

#include "gpu/graph_cache.h"
#include "gpu/on_device.h"
#include "gpu/upload.h"
#include "runtime/allocator.h"
#include "runtime/arguments.h"

std::mutex ait::capture_mutex;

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

// A GPU's driver does not work in a child that was forked after it had started, and may hang there.
bool is_forked_child = false;

void watch_for_forks() {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, [] { pthread_atfork(nullptr, nullptr, [] { is_forked_child = true; }); });
}

template <auto kRelease>
struct Releaser {
  template <class T>
  void operator()(T* resource) const { (void)kRelease(resource); }
};
template <class Handle, auto kRelease>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Releaser<kRelease>>;

using Event = Owned<AIT_GPU(Event_t), AIT_GPU(EventDestroy)>;

ait_status create_event(Event* result) {
  AIT_GPU(Event_t) event = nullptr;
  AIT_TRY(check(AIT_GPU(EventCreateWithFlags)(&event, AIT_GPU(EventDisableTiming)), "creating an event"));
  result->reset(event);
  return AIT_OK;
}

void release_flags(void* data) {
  const std::lock_guard<std::mutex> alone(capture_mutex);
  vendor::release_pinned(data);
}

ait_status copy_and_wait(void* to, const void* from, size_t bytes) {
  AIT_TRY(check(AIT_GPU(Memcpy)(to, from, bytes, AIT_GPU(MemcpyDefault)), "copying"));
  return check(AIT_GPU(StreamSynchronize)(nullptr), "copying");  // a copy from pageable memory may return early
}

ait_status copy_on(Stream stream, void* to, const void* from, size_t bytes) {
  return check(AIT_GPU(MemcpyAsync)(to, from, bytes, AIT_GPU(MemcpyDefault), stream), "copying");
}

}  // namespace

const bool kIsHost = false;

struct Device {
  const Program& program;
  const Variant& variant;
  const Allocator& allocator;
  const int number = allocator.device();
  const bool replays_graphs = vendor::replays_graphs();
  Context context = {};
  int shared_memory_bytes = 0;
  Allocator::Block weights = {};
};

struct Workspace {
  const Device& device;
  char* const arena;
  const Program& program = device.program;
  Owned<int32_t*, release_flags> faults = nullptr;
  Owned<Stream, AIT_GPU(StreamDestroy)> own_stream = nullptr;
  Event last_call = nullptr;  // only where something will wait for it
  Event progress = nullptr;
  std::vector<void*> buffers = std::vector<void*>(program.most_buffers());
  // For each function's buffers in turn.
  std::vector<Allocator::Block> aligned_copies = std::vector<Allocator::Block>(program.functions.count * buffers.size());
  GraphCache::Key key = GraphCache::Key(1 + program.most_dims() + buffers.size());
  GraphCache graphs{key.size()};

  ait_status enqueue(const Call& call, Stream stream) {
    Context context = device.context;
    context.stream = stream;
    void* const* outputs = buffers.data() + program.functions[call.function].info.input_count;
    Frame frame{&context, call.function, call.dims, buffers.data(), outputs, device.weights.get(), arena, faults.get(),
                faults.get() + device.program.first_size()};
    frame.shared_memory_bytes = device.shared_memory_bytes;
    device.variant.launch(frame);
    if (frame.error == kOperatorFailed) return fail(AIT_CHECK_FAILED, "a custom operator failed; session_check says which");
    return check(frame.error, "launching a kernel");
  }

  ait_status capture(const Call& call, AIT_GPU(GraphExec_t)* result) {
    const std::lock_guard<std::mutex> alone(capture_mutex);
    const auto mode = AIT_GPU(StreamCaptureModeRelaxed);
    AIT_TRY(check(AIT_GPU(StreamBeginCapture)(own_stream.get(), mode), "capturing a graph"));
    const ait_status enqueued = enqueue(call, own_stream.get());
    AIT_GPU(Graph_t) captured = nullptr;
    const AIT_GPU(Error_t) ended = AIT_GPU(StreamEndCapture)(own_stream.get(), &captured);
    const Owned<AIT_GPU(Graph_t), AIT_GPU(GraphDestroy)> graph(captured);
    AIT_TRY(enqueued);
    AIT_TRY(check(ended, "capturing a graph"));
    return check(AIT_GPU(GraphInstantiateWithFlags)(result, captured, 0), "instantiating a graph");
  }

  // A graph pays off only when it is replayed, so it is made when a function's dims and pointers come up again.
  ait_status replay_or_enqueue(const Call& call, Stream stream) {
    if (!device.replays_graphs) return enqueue(call, stream);
    const ait_function_info& info = program.functions[call.function].info;
    std::fill(key.begin(), key.end(), 0);
    key[0] = call.function;
    const auto after_dims = std::copy_n(call.dims, info.dim_count, key.begin() + 1);
    std::transform(buffers.begin(), buffers.begin() + info.input_count + info.output_count, after_dims,
                   [](void* buffer) { return reinterpret_cast<intptr_t>(buffer); });
    GraphCache::Entry& entry = graphs.use(key);
    if (entry.uses == 1) return enqueue(call, stream);
    if (!entry.graph) AIT_TRY(capture(call, &entry.graph));
    return check(AIT_GPU(GraphLaunch)(entry.graph, stream), "launching a graph");
  }
};

ait_status check_process() {
  if (!is_forked_child) return AIT_OK;
  return fail(AIT_DEVICE_ERROR, "this process was forked from one that had used the GPU, so it cannot; start it by exec");
}

static ait_status check_variant(const Program& program, const Variant& variant, int number) {
  AIT_TRY(vendor::check_architecture(variant, program.info.target, number));
  int available = 0;
  AIT_TRY(vendor::most_shared_memory(number, &available));
  if (variant.shared_memory_bytes <= available) return AIT_OK;
  return fail(AIT_WRONG_DEVICE, "the kernels for %s need %d bytes of shared memory for a block, and GPU %d has %d; "
              "build for that GPU's own target", variant.target, variant.shared_memory_bytes, number, available);
}

ait_status choose_variant(const Program& program, int number, const Variant** variant) {
  watch_for_forks();
  int count = 0;
  AIT_TRY(check(AIT_GPU(GetDeviceCount)(&count), vendor::kNoDevice));
  if (number < 0 || number >= count)
    return fail(AIT_NO_DEVICE, "there is no GPU %d: this machine has %d", number, count);
  ait_status status = AIT_WRONG_DEVICE;
  for (int i = 0; i < program.variants.count && status == AIT_WRONG_DEVICE; ++i)
    status = check_variant(program, *(*variant = &program.variants[i]), number);
  return status;
}

ait_status open(const Program& program, const Variant& variant, const Allocator& allocator, Weights& weights, Device** result) {
  const OnDevice on(allocator.device());
  AIT_TRY(on.status());
  std::unique_ptr<Device> device(new (std::nothrow) Device{program, variant, allocator});
  if (!device) return fail(AIT_OUT_OF_MEMORY, "the process is out of memory");
  AIT_TRY(vendor::describe(device->number, &device->context));
  AIT_TRY(vendor::most_shared_memory(device->number, &device->shared_memory_bytes));
  AIT_TRY(allocator.allocate(program.info.weight_bytes, "the weights", &device->weights));
  AIT_TRY(upload(device->number, weights, device->weights.get(), program.info.weight_bytes));
  *result = device.release();
  return AIT_OK;
}

void close(Device* device) {
  if (!device || is_forked_child) return;
  const OnDevice on(device->number);
  delete device;
}

void name_device(int number, char* name, size_t capacity) {
  DeviceProperties properties;
  if (AIT_GPU(GetDeviceProperties)(&properties, number) == AIT_GPU(Success)) snprintf(name, capacity, "%s", properties.name);
}

int thread_count(int) { return 0; }

size_t workspace_bytes(const Program& program, int) { return program.arena_bytes; }

ait_status create(Device& device, int, char* memory, bool is_borrowed, Workspace** result) try {
  const OnDevice on(device.number);
  AIT_TRY(on.status());
  std::unique_ptr<Workspace> workspace(new Workspace{device, memory});
  if (is_borrowed || device.program.info.state_bytes) AIT_TRY(create_event(&workspace->last_call));
  const int flags = device.program.first_size() + device.program.size_count + 1;
  void* faults = nullptr;
  AIT_TRY(check(vendor::allocate_pinned(&faults, flags * sizeof(int32_t)), "allocating the workspace"));
  workspace->faults.reset(static_cast<int32_t*>(faults));
  std::fill_n(workspace->faults.get(), flags, 0);
  Stream stream = nullptr;
  AIT_TRY(check(AIT_GPU(StreamCreateWithFlags)(&stream, AIT_GPU(StreamNonBlocking)), "creating a stream"));
  workspace->own_stream.reset(stream);
  *result = workspace.release();
  return AIT_OK;
} catch (const std::bad_alloc&) {
  return fail(AIT_OUT_OF_MEMORY, "the process is out of memory");
}

void destroy(Workspace* workspace) {
  if (!workspace || is_forked_child) return;
  const OnDevice on(workspace->device.number);
  if (workspace->last_call) (void)AIT_GPU(EventSynchronize)(workspace->last_call.get());
  delete workspace;
}

// It follows the session's last call, and ends before the next begins. Waiting for the whole device would
// break a capture on another thread.
ait_status reset(Workspace& workspace) {
  const OnDevice on(workspace.device.number);
  AIT_TRY(on.status());
  const Program& program = workspace.program;
  const int64_t stored = program.stored_state_bytes, zeros = program.info.state_bytes - stored;
  const Stream stream = workspace.own_stream.get();
  AIT_TRY(check(AIT_GPU(EventSynchronize)(workspace.last_call.get()), "waiting for the last call"));
  if (zeros) AIT_TRY(check(AIT_GPU(MemsetAsync)(workspace.arena + stored, 0, zeros, stream), "resetting the state"));
  if (stored) AIT_TRY(copy_on(stream, workspace.arena, workspace.device.weights.get() + program.info.weight_bytes - stored, stored));
  return check(AIT_GPU(StreamSynchronize)(stream), "resetting the state");
}

ait_status write_state(Workspace& workspace, int64_t offset, const void* from, size_t bytes) {
  const OnDevice on(workspace.device.number);
  AIT_TRY(on.status());
  const Stream stream = workspace.own_stream.get();
  AIT_TRY(check(AIT_GPU(EventSynchronize)(workspace.last_call.get()), "waiting for the last call"));
  AIT_TRY(copy_on(stream, workspace.arena + offset, from, bytes));
  return check(AIT_GPU(StreamSynchronize)(stream), "writing the state");
}

// A buffer that is not aligned for the kernels goes through an aligned copy. That is made once, for the
// largest sizes, because the caller's own graphs may hold its address.
ait_status run(Workspace& workspace, const Call& call, void* handle) {
  const OnDevice on(workspace.device.number);
  AIT_TRY(on.status());
  const auto stream = static_cast<Stream>(handle);
  const Function& function = workspace.program.functions[call.function];
  const int buffer_count = function.info.input_count + function.info.output_count;
  for (int i = 0; i < buffer_count; ++i) {
    workspace.buffers[i] = call.buffers[i];
    if (reinterpret_cast<uintptr_t>(call.buffers[i]) % kAlignment == 0 || !call.bytes[i]) continue;
    Allocator::Block& copy = workspace.aligned_copies[call.function * workspace.buffers.size() + i];
    const Port& port = port_of(function, i);
    if (!copy) AIT_TRY(workspace.device.allocator.allocate(largest_bytes(port), port.name, &copy));
    workspace.buffers[i] = copy.get();
    if (i < function.info.input_count) AIT_TRY(copy_on(stream, copy.get(), call.buffers[i], call.bytes[i]));
  }
  auto capturing = AIT_GPU(StreamCaptureStatusNone);
  if (workspace.device.replays_graphs || workspace.last_call)
    AIT_TRY(check(AIT_GPU(StreamIsCapturing)(stream, &capturing), "querying the stream"));
  const bool is_captured = capturing != AIT_GPU(StreamCaptureStatusNone);
  AIT_TRY(is_captured ? workspace.enqueue(call, stream) : workspace.replay_or_enqueue(call, stream));
  for (int i = 0; i < buffer_count; ++i) {
    if (port_of(function, i).is_written && workspace.buffers[i] != call.buffers[i])
      AIT_TRY(copy_on(stream, call.buffers[i], workspace.buffers[i], call.bytes[i]));
  }
  if (is_captured || !workspace.last_call) return AIT_OK;
  return check(AIT_GPU(EventRecord)(workspace.last_call.get(), stream), "recording an event");
}

ait_status wait(Workspace& workspace, void* stream) {
  const OnDevice on(workspace.device.number);
  AIT_TRY(on.status());
  return check(AIT_GPU(StreamSynchronize)(static_cast<Stream>(stream)), "waiting for the stream");
}

ait_status send(Workspace& workspace, void* to, const void* from, size_t bytes, void* stream) {
  const OnDevice on(workspace.device.number);
  AIT_TRY(on.status());
  return copy_on(static_cast<Stream>(stream), to, from, bytes);
}

ait_status copy_aside(Workspace& workspace, void* to, const void* from, size_t bytes) {
  const OnDevice on(workspace.device.number);
  AIT_TRY(on.status());
  AIT_TRY(copy_on(workspace.own_stream.get(), to, from, bytes));
  return check(AIT_GPU(StreamSynchronize)(workspace.own_stream.get()), "copying");
}

ait_status note_progress(Workspace& workspace, void* stream) {
  const OnDevice on(workspace.device.number);
  AIT_TRY(on.status());
  if (!workspace.progress) AIT_TRY(create_event(&workspace.progress));
  return check(AIT_GPU(EventRecord)(workspace.progress.get(), static_cast<Stream>(stream)), "recording an event");
}

ait_status fetch(Workspace& workspace, void* to, const void* from, size_t bytes) {
  const OnDevice on(workspace.device.number);
  AIT_TRY(on.status());
  AIT_TRY(check(AIT_GPU(EventSynchronize)(workspace.progress.get()), "waiting for a result"));
  return copy_aside(workspace, to, from, bytes);
}

int32_t* faults(Workspace& workspace) { return workspace.faults.get(); }

bool may_have_changed_state(const Workspace& workspace) { return workspace.program.info.state_bytes; }

char* state(Workspace& workspace) { return workspace.arena; }

ait_status settle(Workspace& workspace, void* handle) {
  const OnDevice on(workspace.device.number);
  AIT_TRY(on.status());
  auto capturing = AIT_GPU(StreamCaptureStatusNone);
  AIT_TRY(check(AIT_GPU(StreamIsCapturing)(static_cast<Stream>(handle), &capturing), "querying the stream"));
  if (capturing != AIT_GPU(StreamCaptureStatusNone))
    return fail(AIT_BAD_OPTION, "a state cannot be copied, saved or restored while its stream is being captured");
  if (workspace.last_call) AIT_TRY(check(AIT_GPU(EventSynchronize)(workspace.last_call.get()), "waiting for the last call"));
  return wait(workspace, handle);
}

ait_status copy_state(Workspace& workspace, void* to, const void* from) {
  const size_t bytes = workspace.program.info.state_bytes;
  return bytes ? copy_aside(workspace, to, from, bytes) : AIT_OK;
}

void* allocate(int device, size_t bytes) {
  const OnDevice on(device);
  void* data = nullptr;
  return check(on.error() ? on.error() : AIT_GPU(Malloc)(&data, bytes), "allocating") ? nullptr : data;
}

void release(int device, void* data) {
  if (is_forked_child) return;
  const OnDevice on(device);
  const std::lock_guard<std::mutex> alone(capture_mutex);
  (void)AIT_GPU(Free)(data);
}

ait_status copy(int device, void* to, const void* from, size_t bytes) {
  const OnDevice on(device);
  AIT_TRY(on.status());
  return copy_and_wait(to, from, bytes);
}

}  // namespace ait::backend
