// What a generated host file tells the runtime about its model, and the functions behind the C API.
#pragma once

#include <initializer_list>
#include <memory>

#include "runtime/abi.h"
#include "runtime/kernel.h"

namespace ait {

template <class T>
struct List {
  const T* items;
  int count;
  const T& operator[](int position) const { return items[position]; }
};

// One call's buffers. Dims count in units of their multiple_of.
struct Frame {
  const Context* context;
  int function;
  const int64_t* dims;
  void* const* inputs;
  void* const* outputs;
  const char* weights;
  char* arena;
  int32_t* faults;
  int32_t* result_sizes;  // where a kernel leaves the true sizes of the outputs that are allocated at a bound
  int error = 0;
  bool is_host = false;
  int known_faults = 0;  // how many of the flags can be read between launches: none on a GPU
  int shared_memory_bytes = 0;  // that a block can have on this GPU
  bool is_stopped = false, has_changed_state = false;

  // Only a CPU can read a loop's condition between launches. On a GPU the further steps run, and change nothing.
  bool goes_on(const void* condition) const { return !error && !is_stopped && (!is_host || *static_cast<const bool*>(condition)); }
  void begin_changing_state();  // stops the call if it has failed already
  void launch(Kernel* kernel, std::initializer_list<const void*> pointers, std::initializer_list<int64_t> sizes);
};

// The kernels for one kind of machine.
struct Variant {
  const char* target;
  const char* (*missing_cpu_feature)();
  const char* architecture;  // of an AMD GPU
  int compute_capability;    // of an NVIDIA one
  bool runs_on_later;
  int shared_memory_bytes;  // the least that a GPU must offer one block
  void (*launch)(Frame& frame);
};

struct Fault {
  ait_status status;
  const char* message;
  bool spoils_state;  // whether its function changes the state
};

struct Function {
  const ait_function_info& info;
  void (*output_shapes)(const int64_t* dims, ait_tensor* outputs);
  const char* (*broken_condition)(const int64_t* dims);  // null if the model was traced for these sizes
};

// A saved state is this, little-endian, then the start of the arena, and then any record.
struct SavedStateHeader {
  char magic[8];
  uint32_t format;
  uint32_t checksum;  // CRC-32 of all that follows this field
  char layout[64];    // as Program::state_layout
};

struct Program {
  ait_model_info info;
  List<Function> functions;
  List<Fault> faults;          // what it means when a kernel sets each flag
  List<Variant> variants;      // the best first
  const char* const* weights;  // null where they are in a file
  const char* weight_layout;   // a digest of how they are packed
  int64_t arena_bytes;         // it begins with the state
  const char* arena_contents;  // for people: its largest tensors, and the dims that make them so
  int64_t stored_state_bytes;  // the state whose first value ends the weights; the rest starts at zero
  const char* state_layout;    // a digest of the states' names, types and shapes
  int64_t record_bytes;        // in which a task notes, in the host's memory, what the state holds
  int size_count;              // of the true sizes that a call leaves, which follow the faults' flags
  int64_t generator_offset;    // in the arena, of the seed and the count of draws; negative if the model draws nothing

  // Where those sizes begin, counted in flags. A GPU's kernels need 16 bytes of alignment.
  int first_size() const { return (faults.count + 3) / 4 * 4; }

  // The largest of these counts among the functions.
  int most(int32_t ait_function_info::*count) const {
    int found = 0;
    for (int i = 0; i < functions.count; ++i) found = functions[i].info.*count > found ? functions[i].info.*count : found;
    return found;
  }
  int most_dims() const { return most(&ait_function_info::dim_count); }
  int most_buffers() const { return most(&ait_function_info::input_count) + most(&ait_function_info::output_count); }
};

using Model = ait_model;
using Session = ait_session;

ait_status model_create(const Program& program, const ait_model_options* options, Model** model);
void model_destroy(Model* model);
const char* model_target(const Model* model);
ait_status workspace_size(const Model* model, const ait_session_options* options, size_t* bytes);
ait_status session_create(Model* model, const ait_session_options* options, Session** session);
void session_destroy(Session* session);
ait_status session_check(Session* session, void* stream);
ait_status session_reset(Session* session);
ait_status session_seed(Session* session, uint64_t seed);
ait_status session_copy(Session* destination, Session* source, void* stream);
ait_status session_save(Session* session, void* data, size_t bytes, void* stream);
ait_status session_restore(Session* session, const void* data, size_t bytes, void* stream);
ait_status output_shapes(const Model* model, int32_t function, const ait_tensor* inputs, int32_t input_count,
                         ait_tensor* outputs, int32_t output_count);
ait_status run(Session* session, int32_t function, const ait_tensor* inputs, int32_t input_count,
               const ait_tensor* outputs, int32_t output_count, void* stream);
ait_status result_shapes(Session* session, ait_tensor* outputs, int32_t output_count);
ait_status first_output_shapes(const Model* model, const ait_tensor* inputs, int32_t input_count, ait_tensor* outputs,
                               int32_t output_count);
ait_status run_first(Session* session, const ait_tensor* inputs, int32_t input_count, const ait_tensor* outputs,
                     int32_t output_count, void* stream);
ait_status memory_allocate(const Model* model, size_t bytes, void** data);
void memory_free(const Model* model, void* data);
ait_status memory_copy(const Model* model, void* to, const void* from, size_t bytes);
const char* last_error();

// What a session keeps for its task.
class TaskWorker {
 public:
  virtual ~TaskWorker() = default;
  virtual void state_was_replaced() {}
};

const Model* model_of(const Session* session);
const Program& program_of(const Session* session);
int32_t* record_of(Session* session);
std::unique_ptr<TaskWorker>& worker_of(Session* session);
// As `run`, which also clears the record.
ait_status run_for_task(Session* session, int32_t function, const ait_tensor* inputs, int32_t input_count,
                        const ait_tensor* outputs, int32_t output_count, void* stream);
// As the back end's. `fetch` also reports a fault that has been flagged by then.
ait_status send(Session* session, void* to, const void* from, size_t bytes, void* stream);
ait_status copy_aside(Session* session, void* to, const void* from, size_t bytes);
ait_status note_progress(Session* session, void* stream);
ait_status fetch(Session* session, void* to, const void* from, size_t bytes, void* stream);

}  // namespace ait
