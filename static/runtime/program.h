// What a generated host file tells the runtime about its model, and the functions behind the C API.
#pragma once

#include <initializer_list>

#include "runtime/abi.h"
#include "runtime/kernel.h"

namespace ait {

template <class T>
struct List {
  const T* items;
  int count;
  const T& operator[](int position) const { return items[position]; }
};

struct DimRange {
  const char* name;
  int64_t min, max, multiple_of;
};

// scale * dims[dim] + offset, or just the offset where dim is -1.
struct Extent {
  int dim;
  int64_t scale, offset;
};

struct Port {
  const char* name;
  int32_t dtype;
  int32_t rank;
  int64_t largest_bytes;
  bool is_written;
  Extent shape[AIT_MAX_RANK];  // of inputs only
};

// One call's buffers. Dims count in units of their multiple_of.
struct Frame {
  const Context* context;
  const int64_t* dims;
  void* const* inputs;
  void* const* outputs;
  const char* weights;
  char* arena;
  int32_t* faults;
  int error;

  void launch(Kernel* kernel, std::initializer_list<const void*> pointers, std::initializer_list<int64_t> sizes);
};

struct Program {
  List<DimRange> dims;
  List<Port> inputs;
  List<Port> outputs;
  List<const char*> faults;  // what it means when a kernel sets each flag
  const char* const* weights;
  int64_t weight_bytes;
  int64_t arena_bytes;
  int64_t state_bytes;         // at the start of the arena
  int64_t stored_state_bytes;  // of those, the ones whose first value ends the weights; the rest start at zero
  const char* (*missing_cpu_feature)();
  const char* architecture;  // of an AMD GPU
  int compute_capability;    // of an NVIDIA one
  bool runs_on_later;
  void (*output_shapes)(const int64_t* dims, ait_tensor* outputs);
  void (*launch)(Frame& frame);
};

struct Model;
struct Session;

ait_status model_create(const Program& program, const ait_model_options* options, Model** model);
void model_destroy(Model* model);
ait_status session_create(Model* model, const ait_session_options* options, Session** session);
void session_destroy(Session* session);
ait_status session_check(Session* session, void* stream);
ait_status session_reset(Session* session);
ait_status output_shapes(const Model* model, List<ait_tensor> inputs, ait_tensor* outputs, int32_t output_count);
ait_status run(Session* session, List<ait_tensor> inputs, List<ait_tensor> outputs, void* stream);
ait_status memory_allocate(const Model* model, size_t bytes, void** data);
void memory_free(const Model* model, void* data);
ait_status memory_copy(const Model* model, void* to, const void* from, size_t bytes);
const char* last_error();

}  // namespace ait
