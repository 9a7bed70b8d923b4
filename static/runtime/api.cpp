// The C API's behaviour, the same for every model and device.
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include <atomic>
#include <memory>
#include <new>
#include <utility>

#include "runtime/allocator.h"
#include "runtime/arguments.h"
#include "runtime/options.h"
#include "runtime/saved_state.h"
#include "runtime/weights.h"

namespace ait {
namespace {

thread_local char message[2048];

constexpr Fault kForked{AIT_STATE_SPOILED, "the process was forked", true};

// Sets a flag for as long as it lives.
class Busy {
 public:
  explicit Busy(std::atomic<bool>& flag) : flag_(flag) { flag_ = true; }
  ~Busy() { flag_ = false; }

 private:
  std::atomic<bool>& flag_;
};

template <class T>
std::unique_ptr<T[]> make_array(size_t count) {
  return std::unique_ptr<T[]>(new (std::nothrow) T[count]());
}

ait_status require(const void* pointer, const char* name) {
  return pointer ? AIT_OK : fail(AIT_NULL_POINTER, "'%s' is null", name);
}

ait_status out_of_memory() { return fail(AIT_OUT_OF_MEMORY, "the process is out of memory"); }

ait_status read_session_options(const ait_session_options* given, ait_session_options* options) {
  AIT_TRY(read_options(given, options));
  if (options->threads < 0 || options->threads > 1024)
    return fail(AIT_BAD_OPTION, "threads must be from 0 to 1024, not %d", options->threads);
  options->threads = backend::thread_count(options->threads);
  return AIT_OK;
}

// Adds to the last failure's message why the workspace has the size that it has.
ait_status explain_workspace(ait_status status, const Program& program, size_t bytes, int threads) {
  const size_t used = strlen(message), scratch = bytes - program.arena_bytes;
  if (scratch > size_t(program.arena_bytes))
    snprintf(message + used, sizeof message - used, ": most of it is scratch space for %d threads", threads);
  else
    snprintf(message + used, sizeof message - used, ": %s", program.arena_contents);
  return status;
}

}  // namespace
}  // namespace ait

struct ait_model {
  const ait::Program& program;
  const ait::Variant& variant;
  const ait::Allocator allocator;
  ait::Weights weights{program};
  ait::backend::Device* device = nullptr;
  std::atomic<int> owners{1};  // the caller, and each session

  ~ait_model() { ait::backend::close(device); }
};

struct ait_session {
  const std::unique_ptr<ait_model, void (*)(ait_model*)> model;
  const ait::Program& program = model->program;
  const int buffer_count = program.most_buffers();
  std::unique_ptr<int64_t[]> dims = ait::make_array<int64_t>(program.most_dims());
  std::unique_ptr<ait_tensor[]> expected = ait::make_array<ait_tensor>(buffer_count);
  std::unique_ptr<void*[]> buffers = ait::make_array<void*>(buffer_count);
  std::unique_ptr<int64_t[]> bytes = ait::make_array<int64_t>(buffer_count);
  std::unique_ptr<int32_t[]> record = ait::make_array<int32_t>(program.record_bytes / sizeof(int32_t));
  std::unique_ptr<ait::TaskWorker> worker;
  ait::Allocator::Block memory = {};
  ait::backend::Workspace* workspace = nullptr;
  const ait::Function* called = nullptr;  // in the last call, unless that failed
  uint64_t seed = 0;
  bool is_checked = false;                // whether the last call is known to have ended
  const ait::Fault* unreported = nullptr;
  const ait::Fault* spoiler = nullptr;  // of the state, until a reset
  std::atomic<bool> is_busy{false};     // during a call that writes the workspace

  explicit ait_session(ait_model* shared) : model(shared, ait::model_destroy) { ++shared->owners; }
  ~ait_session() { ait::backend::destroy(workspace); }

  // A forked child may inherit a session in the middle of another thread's call, which never ends there.
  ait_status prepare() {
    AIT_TRY(ait::backend::check_process());
    if (!is_busy || !ait::backend::kIsHost) return AIT_OK;
    is_busy = false;
    memset(ait::backend::faults(*workspace), 0, program.faults.count * sizeof(int32_t));
    unreported = nullptr;
    if (program.info.state_bytes) spoiler = &ait::kForked;
    return AIT_OK;
  }

  // The earliest fault that a kernel has flagged. On a GPU, kernels may still be running.
  const ait::Fault* flagged(bool must_spoil_state) const {
    const volatile int32_t* flags = ait::backend::faults(*workspace);
    for (int i = 0; i < program.faults.count; ++i) {
      const ait::Fault& fault = program.faults[i];
      if (flags[i] && fault.status != AIT_OK && (fault.spoils_state || !must_spoil_state)) return &fault;
    }
    return nullptr;
  }

  // Only when no kernel is running.
  void collect_faults() {
    const ait::Fault* fault = flagged(false);
    if (!fault) return;
    if (!spoiler && ait::backend::may_have_changed_state(*workspace)) spoiler = flagged(true);
    memset(ait::backend::faults(*workspace), 0, program.faults.count * sizeof(int32_t));
    if (!unreported) unreported = fault;
  }

  ait_status take_faults() {
    collect_faults();
    const ait::Fault* fault = std::exchange(unreported, nullptr);
    is_checked = true;
    if (fault) called = nullptr;
    return fault ? ait::fail(fault->status, "%s", fault->message) : check_state();
  }

  // Afterwards no kernel is running, and it is known whether the state is spoiled.
  ait_status settle(void* stream) {
    AIT_TRY(prepare());
    AIT_TRY(ait::backend::settle(*workspace, stream));
    collect_faults();  // which the next check still reports
    return AIT_OK;
  }

  // The state is about to change, and not through a task.
  void clear_record() {
    memset(record.get(), 0, program.record_bytes);
    if (worker) worker->state_was_replaced();
  }

  ait_status replace_state(const void* bytes, const void* its_record) {
    const ait::Busy busy(is_busy);
    clear_record();
    AIT_TRY(ait::backend::copy_state(*workspace, ait::backend::state(*workspace), bytes));
    memcpy(record.get(), its_record, program.record_bytes);
    spoiler = nullptr;
    return AIT_OK;
  }

  ait_status restart_draws() {
    if (program.generator_offset < 0) return AIT_OK;
    const uint64_t first[2] = {seed, 0};
    return ait::backend::write_state(*workspace, program.generator_offset, first, sizeof first);
  }

  ait_status check_state() const {
    const ait::Fault* cause = spoiler || !program.info.state_bytes ? spoiler : flagged(true);
    if (!cause) return AIT_OK;
    return ait::fail(AIT_STATE_SPOILED, "reset the session: its state is spoiled by an earlier call, in which %s", cause->message);
  }
};

namespace ait {

ait_status fail(ait_status status, const char* format, ...) {
  va_list values;
  va_start(values, format);
  vsnprintf(message, sizeof message, format, values);
  va_end(values);
  return status;
}

const char* last_error() { return message; }

void Frame::launch(Kernel* kernel, std::initializer_list<const void*> pointers, std::initializer_list<int64_t> sizes) {
  if (!error && !is_stopped) error = kernel(*context, pointers.begin(), sizes.begin());
}

void Frame::begin_changing_state() {
  for (int i = 0; i < known_faults; ++i) is_stopped |= faults[i] != 0;
  has_changed_state = !is_stopped;
}

ait_status model_create(const Program& program, const ait_model_options* given, Model** result) {
  AIT_TRY(require(result, "model"));
  *result = nullptr;
  ait_model_options options;
  AIT_TRY(read_options(given, &options));
  if (!options.allocator.allocate != !options.allocator.release)
    return fail(AIT_BAD_OPTION, "an allocator needs both allocate and release");
  AIT_TRY(backend::check_process());
  const Variant* variant;
  AIT_TRY(backend::choose_variant(program, options.device, &variant));
  std::unique_ptr<Model> model(new (std::nothrow) Model{program, *variant, {options.device, options.allocator}});
  if (!model) return out_of_memory();
  AIT_TRY(model->weights.open(options.weights_path));
  AIT_TRY(backend::open(program, *variant, model->allocator, model->weights, &model->device));
  *result = model.release();
  return AIT_OK;
}

void model_destroy(Model* model) {
  if (model && --model->owners == 0) delete model;
}

const char* model_target(const Model* model) { return model ? model->variant.target : ""; }

ait_status workspace_size(const Model* model, const ait_session_options* given, size_t* bytes) {
  AIT_TRY(require(model, "model"));
  AIT_TRY(require(bytes, "bytes"));
  ait_session_options options;
  AIT_TRY(read_session_options(given, &options));
  *bytes = backend::workspace_bytes(model->program, options.threads);
  return AIT_OK;
}

ait_status session_create(Model* model, const ait_session_options* given, Session** result) {
  AIT_TRY(require(result, "session"));
  *result = nullptr;
  AIT_TRY(require(model, "model"));
  AIT_TRY(backend::check_process());
  ait_session_options options;
  AIT_TRY(read_session_options(given, &options));
  std::unique_ptr<Session> session(new (std::nothrow) Session(model));
  if (!session || !session->dims || !session->expected || !session->buffers || !session->bytes || !session->record) return out_of_memory();
  const size_t bytes = backend::workspace_bytes(model->program, options.threads);
  char* memory = static_cast<char*>(options.workspace);
  if (!memory) {
    const ait_status status = model->allocator.allocate(bytes, "the workspace", &session->memory);
    if (status == AIT_OUT_OF_MEMORY) return explain_workspace(status, model->program, bytes, options.threads);
    AIT_TRY(status);
    memory = session->memory.get();
  } else if (options.workspace_bytes < bytes) {
    fail(AIT_BAD_OPTION, "the workspace has %zu bytes, and %zu are needed", options.workspace_bytes, bytes);
    return explain_workspace(AIT_BAD_OPTION, model->program, bytes, options.threads);
  } else if (reinterpret_cast<uintptr_t>(memory) % AIT_ALIGNMENT) {
    return fail(AIT_MISALIGNED, "the workspace is not aligned to %d bytes", AIT_ALIGNMENT);
  }
  const bool is_borrowed = options.workspace || model->allocator.is_callers();
  AIT_TRY(backend::create(*model->device, options.threads, memory, is_borrowed, &session->workspace));
  AIT_TRY(session_reset(session.get()));
  *result = session.release();
  return AIT_OK;
}

void session_destroy(Session* session) { delete session; }

const Model* model_of(const Session* session) { return session->model.get(); }
const Program& program_of(const Session* session) { return session->program; }
int32_t* record_of(Session* session) { return session->record.get(); }
std::unique_ptr<TaskWorker>& worker_of(Session* session) { return session->worker; }

ait_status session_check(Session* session, void* stream) {
  AIT_TRY(require(session, "session"));
  AIT_TRY(session->prepare());
  AIT_TRY(backend::wait(*session->workspace, stream));
  return session->take_faults();
}

ait_status session_reset(Session* session) {
  AIT_TRY(require(session, "session"));
  AIT_TRY(session->prepare());
  if (!session->program.info.state_bytes) return AIT_OK;
  const Busy busy(session->is_busy);
  session->clear_record();
  AIT_TRY(backend::reset(*session->workspace));
  session->collect_faults();  // which the next check still reports
  session->spoiler = nullptr;
  return session->seed ? session->restart_draws() : AIT_OK;
}

ait_status session_seed(Session* session, uint64_t seed) {
  AIT_TRY(require(session, "session"));
  AIT_TRY(session->prepare());
  session->seed = seed;
  return session->restart_draws();
}

ait_status session_copy(Session* destination, Session* source, void* stream) {
  AIT_TRY(require(destination, "destination"));
  AIT_TRY(require(source, "source"));
  if (&destination->program != &source->program) return fail(AIT_BAD_STATE, "the sessions belong to two libraries");
  AIT_TRY(source->settle(stream));
  AIT_TRY(source->check_state());
  if (destination == source) return AIT_OK;
  AIT_TRY(destination->settle(stream));
  return destination->replace_state(backend::state(*source->workspace), source->record.get());
}

ait_status session_save(Session* session, void* data, size_t bytes, void* stream) {
  AIT_TRY(require(session, "session"));
  AIT_TRY(require(data, "data"));
  const size_t needed = session->program.info.saved_state_bytes;
  if (bytes < needed) return fail(AIT_BAD_OPTION, "there are %zu bytes for the state, and %zu are needed", bytes, needed);
  AIT_TRY(session->settle(stream));
  AIT_TRY(session->check_state());
  char* const saved = static_cast<char*>(data);
  AIT_TRY(backend::copy_state(*session->workspace, saved + sizeof(SavedStateHeader), backend::state(*session->workspace)));
  memcpy(saved + sizeof(SavedStateHeader) + session->program.info.state_bytes, session->record.get(), session->program.record_bytes);
  saved_state::write_header(session->program, saved);
  return AIT_OK;
}

ait_status session_restore(Session* session, const void* data, size_t bytes, void* stream) {
  AIT_TRY(require(session, "session"));
  AIT_TRY(require(data, "data"));
  const char* const saved = static_cast<const char*>(data);
  AIT_TRY(saved_state::check(session->program, saved, bytes));
  AIT_TRY(session->settle(stream));
  const char* const state = saved + sizeof(SavedStateHeader);
  return session->replace_state(state, state + session->program.info.state_bytes);
}

ait_status output_shapes(const Model* model, int32_t number, const ait_tensor* inputs, int32_t input_count,
                         ait_tensor* outputs, int32_t output_count) {
  AIT_TRY(require(model, "model"));
  const Function* function = nullptr;
  AIT_TRY(find_function(model->program, number, &function));
  AIT_TRY(check_count(*function, "outputs", outputs, output_count, function->info.output_count));
  const auto dims = make_array<int64_t>(function->info.dim_count);
  return dims ? infer(*function, {inputs, input_count}, dims.get(), outputs) : out_of_memory();
}

ait_status run(Session* session, int32_t number, const ait_tensor* inputs, int32_t input_count,
               const ait_tensor* outputs, int32_t output_count, void* stream) {
  AIT_TRY(require(session, "session"));
  if (session->program.record_bytes) session->clear_record();
  return run_for_task(session, number, inputs, input_count, outputs, output_count, stream);
}

ait_status run_for_task(Session* session, int32_t number, const ait_tensor* inputs, int32_t input_count,
                        const ait_tensor* outputs, int32_t output_count, void* stream) {
  AIT_TRY(session->prepare());
  session->called = nullptr;
  const Function* function = nullptr;
  AIT_TRY(find_function(session->program, number, &function));
  AIT_TRY(infer(*function, {inputs, input_count}, session->dims.get(), session->expected.get()));
  AIT_TRY(check_outputs(*function, {outputs, output_count}, session->expected.get()));
  for (int i = 0; i < input_count + output_count; ++i) {
    const ait_tensor& tensor = i < input_count ? inputs[i] : outputs[i - input_count];
    session->buffers[i] = tensor.data;
    session->bytes[i] = byte_count(tensor);
  }
  const backend::Call call{number, session->dims.get(), session->buffers.get(), session->bytes.get()};
  AIT_TRY(check_buffers(*function, call.buffers, call.bytes));
  AIT_TRY(session->check_state());
  const Busy busy(session->is_busy);
  AIT_TRY(backend::run(*session->workspace, call, stream));
  session->called = function, session->is_checked = false;
  return backend::kIsHost ? session->take_faults() : AIT_OK;
}

ait_status send(Session* session, void* to, const void* from, size_t bytes, void* stream) {
  AIT_TRY(backend::check_process());
  return backend::send(*session->workspace, to, from, bytes, stream);
}

ait_status copy_aside(Session* session, void* to, const void* from, size_t bytes) {
  return backend::copy_aside(*session->workspace, to, from, bytes);
}

ait_status note_progress(Session* session, void* stream) { return backend::note_progress(*session->workspace, stream); }

ait_status fetch(Session* session, void* to, const void* from, size_t bytes, void* stream) {
  AIT_TRY(backend::fetch(*session->workspace, to, from, bytes));
  return session->flagged(false) ? session_check(session, stream) : AIT_OK;
}

ait_status result_shapes(Session* session, ait_tensor* outputs, int32_t output_count) {
  AIT_TRY(require(session, "session"));
  AIT_TRY(session->prepare());
  const Function* function = session->called;
  if (!function) return fail(AIT_BAD_OPTION, "there are no results: the session's last call failed, or it has made none");
  if (!session->is_checked) return fail(AIT_BAD_OPTION, "the results' shapes are known only after session_check");
  AIT_TRY(check_count(*function, "outputs", outputs, output_count, function->info.output_count));
  const volatile int32_t* sizes = backend::faults(*session->workspace) + session->program.first_size();
  for (int i = 0; i < output_count; ++i) {
    void* const data = outputs[i].data;
    outputs[i] = session->expected[i];
    outputs[i].data = data;
    for (int axis = 0; function->info.is_bounded[i] && axis < outputs[i].rank; ++axis) outputs[i].shape[axis] = *sizes++;
  }
  return AIT_OK;
}

ait_status first_output_shapes(const Model* model, const ait_tensor* inputs, int32_t input_count, ait_tensor* outputs,
                               int32_t output_count) {
  return output_shapes(model, 0, inputs, input_count, outputs, output_count);
}

ait_status run_first(Session* session, const ait_tensor* inputs, int32_t input_count, const ait_tensor* outputs,
                     int32_t output_count, void* stream) {
  return run(session, 0, inputs, input_count, outputs, output_count, stream);
}

ait_status memory_allocate(const Model* model, size_t bytes, void** data) {
  AIT_TRY(require(data, "data"));
  *data = nullptr;
  AIT_TRY(require(model, "model"));
  AIT_TRY(backend::check_process());
  Allocator::Block block;
  if (bytes) AIT_TRY(model->allocator.allocate(bytes, "a buffer", &block));
  *data = block.release();
  return AIT_OK;
}

void memory_free(const Model* model, void* data) {
  if (model && data) model->allocator.release(data);
}

ait_status memory_copy(const Model* model, void* to, const void* from, size_t bytes) {
  AIT_TRY(require(model, "model"));
  if (!bytes) return AIT_OK;
  AIT_TRY(require(to, "to"));
  AIT_TRY(require(from, "from"));
  AIT_TRY(backend::check_process());
  return backend::copy(model->allocator.device(), to, from, bytes);
}

}  // namespace ait
