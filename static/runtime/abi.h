#ifndef AIT_ABI_VERSION
#define AIT_ABI_VERSION 1

#include <stddef.h>
#include <stdint.h>

#define AIT_MAX_RANK 8
#define AIT_ALIGNMENT 256 /* of a workspace, and of what an allocator gives */

typedef int32_t ait_status; /* values are only ever added */
enum {
  AIT_OK = 0,
  AIT_NULL_POINTER = 1,
  AIT_WRONG_COUNT = 2,
  AIT_WRONG_DTYPE = 3,
  AIT_WRONG_RANK = 4,
  AIT_WRONG_SIZE = 5,
  AIT_DIM_OUT_OF_RANGE = 6,
  AIT_DIMS_DISAGREE = 7,
  AIT_OVERLAP = 8,
  AIT_MISALIGNED = 9,
  AIT_INDEX_OUT_OF_RANGE = 10,
  AIT_BAD_OPTION = 11,
  AIT_OUT_OF_MEMORY = 12,
  AIT_NO_DEVICE = 13,
  AIT_WRONG_DEVICE = 14,
  AIT_UNSUPPORTED_CPU = 15,
  AIT_DEVICE_ERROR = 16,
  AIT_BAD_WEIGHTS = 17,      /* the weights file is missing or damaged */
  AIT_WRONG_WEIGHTS = 18,    /* it was packed for another library */
  AIT_UNSUPPORTED_SIZE = 19, /* each dim is in range, but the model takes another path at these sizes */
  AIT_OVERFLOW = 20,         /* a value is too large for the float16 that the library stores it in */
  AIT_CHECK_FAILED = 21,     /* the model's own assertion, or an integer division by zero */
  AIT_STATE_SPOILED = 22,    /* an earlier call failed after changing the state; reset the session */
  AIT_BAD_STATE = 24         /* a saved state is damaged, or a state is another model's */
};

enum {
  AIT_FLOAT32 = 1,
  AIT_FLOAT16 = 2,
  AIT_BFLOAT16 = 3,
  AIT_INT64 = 4,
  AIT_INT32 = 5,
  AIT_BOOL = 6, /* one byte, 0 or 1 */
  AIT_FLOAT64 = 7,
  AIT_INT16 = 8,
  AIT_INT8 = 9,
  AIT_UINT8 = 10
};

/* Dense and row-major, on the model's device, aligned to its element size. */
typedef struct ait_tensor {
  void* data;
  int32_t dtype;
  int32_t rank;
  int64_t shape[AIT_MAX_RANK];
} ait_tensor;

/* Memory on the model's device. `allocate` gives NULL if it has none. Any thread may call either. */
typedef struct ait_allocator {
  void* (*allocate)(void* context, size_t bytes);
  void (*release)(void* context, void* data);
  void* context;
} ait_allocator;

/* In options, set struct_size to sizeof the struct. Zero in any other field means the default. */
typedef struct ait_model_options {
  size_t struct_size;
  int32_t device;           /* the GPU's number */
  const char* weights_path; /* by default the embedded weights, or else the file beside the library */
  ait_allocator allocator;  /* for the weights on a GPU, for workspaces, and for memory_allocate */
} ait_model_options;

typedef struct ait_session_options {
  size_t struct_size;
  int32_t threads; /* on a CPU, counting the caller's; by default the cores available */
  void* workspace; /* the caller's memory, which is the session's alone until it is destroyed */
  size_t workspace_bytes;
} ait_session_options;

typedef struct ait_dim_info {
  const char* name;
  int64_t min, max, multiple_of;
} ait_dim_info;

/* A size: scale * dims[dim] + offset, or offset alone where dim is negative. */
typedef struct ait_extent {
  int32_t dim;
  int64_t scale, offset;
} ait_extent;

typedef struct ait_tensor_info {
  const char* name;
  int32_t dtype;
  int32_t rank;
  int32_t is_written;                  /* an output, or an input that the model changes in place */
  int64_t largest_shape[AIT_MAX_RANK]; /* no call has more on any axis */
  ait_extent shape[AIT_MAX_RANK];      /* of an input; for an output, ask output_shapes */
} ait_tensor_info;

/* Fields are only ever added, at the end. */
typedef struct ait_function_info {
  size_t struct_size;
  const char* name;
  int32_t dim_count, input_count, output_count;
  const ait_dim_info* dims; /* those that its inputs have */
  const ait_tensor_info* inputs;
  const ait_tensor_info* outputs;
  const int32_t* is_bounded; /* for each output: whether its shape depends on the data, so that output_shapes gives a bound */
} ait_function_info;

/* Fields are only ever added, at the end. The dims, inputs and outputs are the first function's. */
typedef struct ait_model_info {
  size_t struct_size;
  int32_t abi_version;
  const char* aitbuild_version;
  const char* name;
  const char* target;
  int32_t dim_count, input_count, output_count;
  const ait_dim_info* dims;
  const ait_tensor_info* inputs;
  const ait_tensor_info* outputs;
  int64_t weight_bytes;
  int64_t state_bytes; /* of each session; a part of its workspace */
  int32_t function_count;
  const ait_function_info* const* functions;
  int64_t saved_state_bytes;
} ait_model_info;

/* A library's functions without its name in them, for code that serves any model. They are only ever added. */
typedef struct ait_model ait_model;
typedef struct ait_session ait_session;
typedef struct ait_api {
  size_t struct_size;
  const ait_model_info* (*info)(void);
  const char* (*metadata)(void);
  const char* (*last_error)(void);
  ait_status (*model_create)(const ait_model_options*, ait_model**);
  void (*model_destroy)(ait_model*);
  const char* (*model_target)(const ait_model*);
  ait_status (*workspace_size)(const ait_model*, const ait_session_options*, size_t*);
  ait_status (*session_create)(ait_model*, const ait_session_options*, ait_session**);
  void (*session_destroy)(ait_session*);
  ait_status (*session_check)(ait_session*, void*);
  ait_status (*session_reset)(ait_session*);
  ait_status (*output_shapes)(const ait_model*, const ait_tensor*, int32_t, ait_tensor*, int32_t);
  ait_status (*run)(ait_session*, const ait_tensor*, int32_t, const ait_tensor*, int32_t, void*);
  ait_status (*memory_allocate)(const ait_model*, size_t, void**);
  void (*memory_free)(const ait_model*, void*);
  ait_status (*memory_copy)(const ait_model*, void*, const void*, size_t);
  /* As output_shapes and run, with the function's number. */
  ait_status (*function_output_shapes)(const ait_model*, int32_t, const ait_tensor*, int32_t, ait_tensor*, int32_t);
  ait_status (*function_run)(ait_session*, int32_t, const ait_tensor*, int32_t, const ait_tensor*, int32_t, void*);
  ait_status (*session_copy)(ait_session*, ait_session*, void*);
  ait_status (*session_save)(ait_session*, void*, size_t, void*);
  ait_status (*session_restore)(ait_session*, const void*, size_t, void*);
  ait_status (*result_shapes)(ait_session*, ait_tensor*, int32_t);
  ait_status (*session_seed)(ait_session*, uint64_t);
} ait_api;

#endif /* AIT_ABI_VERSION */
