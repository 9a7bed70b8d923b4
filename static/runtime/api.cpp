// The C API's behaviour, the same for every model and device.
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include <memory>
#include <new>

#include "runtime/arguments.h"
#include "runtime/backend.h"

namespace ait {
namespace {

thread_local char message[1024];

template <class T>
std::unique_ptr<T[]> make_array(int count) {
  return std::unique_ptr<T[]>(new (std::nothrow) T[count]());
}

ait_status require(const void* pointer, const char* name) {
  return pointer ? AIT_OK : fail(AIT_NULL_POINTER, "'%s' is null", name);
}

ait_status out_of_memory() { return fail(AIT_OUT_OF_MEMORY, "the process is out of memory"); }

// A caller may have been compiled with an older, shorter struct or a newer, longer one.
template <class Options>
ait_status read_options(const Options* given, Options* options) {
  *options = {};
  if (!given) return AIT_OK;
  if (given->struct_size < sizeof given->struct_size)
    return fail(AIT_BAD_OPTION, "the options' struct_size is not set");
  memcpy(options, given, given->struct_size < sizeof(Options) ? given->struct_size : sizeof(Options));
  return AIT_OK;
}

}  // namespace

struct Model {
  const Program& program;
  backend::Device* device = nullptr;

  ~Model() { backend::close(device); }
};

struct Session {
  const Program& program;
  std::unique_ptr<int64_t[]> dims = make_array<int64_t>(program.dims.count);
  std::unique_ptr<ait_tensor[]> expected = make_array<ait_tensor>(program.outputs.count);
  std::unique_ptr<void*[]> buffers = make_array<void*>(program.inputs.count + program.outputs.count);
  std::unique_ptr<int64_t[]> bytes = make_array<int64_t>(program.inputs.count + program.outputs.count);
  backend::Workspace* workspace = nullptr;

  ~Session() { backend::destroy(workspace); }

  ait_status take_faults() {
    ait_status status = AIT_OK;
    int32_t* flags = backend::faults(*workspace);
    for (int i = program.faults.count - 1; i >= 0; --i) {
      if (flags[i]) status = fail(AIT_INDEX_OUT_OF_RANGE, "%s", program.faults[i]);
      flags[i] = 0;
    }
    return status;
  }
};

ait_status fail(ait_status status, const char* format, ...) {
  va_list values;
  va_start(values, format);
  vsnprintf(message, sizeof message, format, values);
  va_end(values);
  return status;
}

const char* last_error() { return message; }

void Frame::launch(Kernel* kernel, std::initializer_list<const void*> pointers, std::initializer_list<int64_t> sizes) {
  if (!error) error = kernel(*context, pointers.begin(), sizes.begin());
}

ait_status model_create(const Program& program, const ait_model_options* given, Model** result) {
  AIT_TRY(require(result, "model"));
  *result = nullptr;
  ait_model_options options;
  AIT_TRY(read_options(given, &options));
  std::unique_ptr<Model> model(new (std::nothrow) Model{program});
  if (!model) return out_of_memory();
  AIT_TRY(backend::open(program, options.device, &model->device));
  *result = model.release();
  return AIT_OK;
}

void model_destroy(Model* model) { delete model; }

ait_status session_create(Model* model, const ait_session_options* given, Session** result) {
  AIT_TRY(require(result, "session"));
  *result = nullptr;
  AIT_TRY(require(model, "model"));
  ait_session_options options;
  AIT_TRY(read_options(given, &options));
  if (options.threads < 0 || options.threads > 1024) {
    return fail(AIT_BAD_OPTION, "threads must be from 0 to 1024, not %d", options.threads);
  }
  std::unique_ptr<Session> session(new (std::nothrow) Session{model->program});
  if (!session || !session->dims || !session->expected || !session->buffers || !session->bytes) return out_of_memory();
  AIT_TRY(backend::create(*model->device, options.threads, &session->workspace));
  AIT_TRY(session_reset(session.get()));
  *result = session.release();
  return AIT_OK;
}

void session_destroy(Session* session) { delete session; }

ait_status session_check(Session* session, void* stream) {
  AIT_TRY(require(session, "session"));
  AIT_TRY(backend::wait(*session->workspace, stream));
  return session->take_faults();
}

ait_status session_reset(Session* session) {
  AIT_TRY(require(session, "session"));
  return session->program.state_bytes ? backend::reset(*session->workspace) : AIT_OK;
}

ait_status output_shapes(const Model* model, List<ait_tensor> inputs, ait_tensor* outputs, int32_t output_count) {
  AIT_TRY(require(model, "model"));
  AIT_TRY(check_count("outputs", outputs, output_count, model->program.outputs.count));
  const auto dims = make_array<int64_t>(model->program.dims.count);
  return dims ? infer(model->program, inputs, dims.get(), outputs) : out_of_memory();
}

ait_status run(Session* session, List<ait_tensor> inputs, List<ait_tensor> outputs, void* stream) {
  AIT_TRY(require(session, "session"));
  const Program& program = session->program;
  AIT_TRY(infer(program, inputs, session->dims.get(), session->expected.get()));
  AIT_TRY(check_outputs(program, outputs, session->expected.get()));
  for (int i = 0; i < inputs.count + outputs.count; ++i) {
    const ait_tensor& tensor = i < inputs.count ? inputs[i] : outputs[i - inputs.count];
    session->buffers[i] = tensor.data;
    session->bytes[i] = byte_count(tensor);
  }
  AIT_TRY(check_buffers(program, session->buffers.get(), session->bytes.get()));
  AIT_TRY(
      backend::run(*session->workspace, {session->dims.get(), session->buffers.get(), session->bytes.get()}, stream));
  return backend::kIsSynchronous ? session->take_faults() : AIT_OK;
}

ait_status memory_allocate(const Model* model, size_t bytes, void** data) {
  AIT_TRY(require(data, "data"));
  *data = nullptr;
  AIT_TRY(require(model, "model"));
  return bytes ? backend::allocate(*model->device, bytes, data) : AIT_OK;
}

void memory_free(const Model* model, void* data) {
  if (model && data) backend::release(*model->device, data);
}

ait_status memory_copy(const Model* model, void* to, const void* from, size_t bytes) {
  AIT_TRY(require(model, "model"));
  if (!bytes) return AIT_OK;
  AIT_TRY(require(to, "to"));
  AIT_TRY(require(from, "from"));
  return backend::copy(*model->device, to, from, bytes);
}

}  // namespace ait
