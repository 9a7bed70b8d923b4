#ifndef AIT_ABI_VERSION
#define AIT_ABI_VERSION 1

#include <stddef.h>
#include <stdint.h>

#define AIT_MAX_RANK 8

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
  AIT_DEVICE_ERROR = 16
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

/* In options, set struct_size to sizeof the struct. Zero in any other field means the default. */
typedef struct ait_model_options {
  size_t struct_size;
  int32_t device; /* the GPU's number */
} ait_model_options;

typedef struct ait_session_options {
  size_t struct_size;
  int32_t threads; /* on a CPU, counting the caller's; by default the cores available */
} ait_session_options;

#endif /* AIT_ABI_VERSION */
