/* What a custom operator's source includes. The operator acme::snake is this function:

     extern "C" ait_status acme_snake(const ait_tensor* inputs, int32_t input_count, const ait_tensor* outputs,
                                      int32_t output_count, const ait_operator_context* context);

   The inputs are the schema's tensors in order, with lists spread out. One that is None has dtype 0. They must not be
   changed, and every element of the outputs must be written. Any status but AIT_OK fails the call.

   On a GPU the tensors are in the device's memory, and the function only enqueues work on the stream. That may be
   captured in a graph, and replayed without the function being called again. */
#ifndef AIT_OPERATOR_H
#define AIT_OPERATOR_H

#include "runtime/abi.h"

/* One of the schema's arguments that is no tensor. */
typedef struct ait_argument {
  const char* name;
  int32_t count;           /* 1 for a number or a bool, the length of a list, and otherwise 0 */
  const int64_t* integers; /* each number is here, without its fraction, */
  const double* reals;     /* and here */
  const char* text;        /* of a string, and otherwise NULL */
} ait_argument;

/* Fields are only ever added, at the end. */
typedef struct ait_operator_context {
  size_t struct_size;
  void* stream; /* a cudaStream_t or a hipStream_t; NULL on a CPU */
  int32_t argument_count;
  const ait_argument* arguments; /* in the schema's order */
  void* scratch;                 /* on the device, aligned to AIT_ALIGNMENT; it keeps nothing between calls */
  size_t scratch_bytes;
  int32_t threads;
  /* Calls `task` with each number below `count`, on the session's threads, and waits. A task must not call it. */
  void (*parallel_for)(const struct ait_operator_context* context, int64_t count, void (*task)(void* closure, int64_t number),
                       void* closure);
  const void* reserved;
} ait_operator_context;

typedef ait_status ait_operator(const ait_tensor* inputs, int32_t input_count, const ait_tensor* outputs, int32_t output_count,
                                const ait_operator_context* context);

#endif
