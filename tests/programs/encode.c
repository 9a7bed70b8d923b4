/* Prints the sentence embedding of the token ids on the command line: the mean of the last hidden state.
 * It is the same program for a CPU and for a GPU library. */
#include <stdio.h>
#include <stdlib.h>

#include "minilm.h"

static void check(ait_status status) {
  if (status == AIT_OK) return;
  fprintf(stderr, "embed: %s\n", minilm_last_error());
  exit(EXIT_FAILURE);
}

static void* allocate(size_t bytes) {
  void* data = malloc(bytes);
  if (!data) exit(EXIT_FAILURE);
  return data;
}

/* One sentence's values, copied to the model's device. */
static ait_tensor upload(const minilm_model* model, const int64_t* values, int length) {
  ait_tensor tensor = {NULL, AIT_INT64, 2, {1, length}};
  check(minilm_memory_allocate(model, length * sizeof *values, &tensor.data));
  check(minilm_memory_copy(model, tensor.data, values, length * sizeof *values));
  return tensor;
}

int main(int argc, char** argv) {
  const int length = argc - 1;
  if (length < 1) {
    fprintf(stderr, "usage: embed TOKEN_ID...\n");
    return EXIT_FAILURE;
  }
  int64_t* ids = allocate(length * sizeof *ids);
  int64_t* mask = allocate(length * sizeof *mask);
  for (int i = 0; i < length; ++i) {
    ids[i] = atoll(argv[i + 1]);
    mask[i] = 1;
  }

  minilm_model* model;
  minilm_session* session;
  check(minilm_model_create(NULL, &model));
  check(minilm_session_create(model, NULL, &session));

  ait_tensor inputs[2] = {upload(model, ids, length), upload(model, mask, length)};
  ait_tensor output = {0};
  check(minilm_output_shapes(model, inputs, 2, &output, 1));
  const int64_t width = output.shape[2];
  const size_t bytes = length * width * sizeof(float);
  check(minilm_memory_allocate(model, bytes, &output.data));

  check(minilm_run(session, inputs, 2, &output, 1, NULL));
  check(minilm_session_check(session, NULL));

  float* hidden = allocate(bytes);
  check(minilm_memory_copy(model, hidden, output.data, bytes));
  for (int64_t column = 0; column < width; ++column) {
    double sum = 0;
    for (int token = 0; token < length; ++token) sum += hidden[token * width + column];
    printf("%.9g\n", sum / length);
  }

  free(ids);
  free(mask);
  free(hidden);
  minilm_memory_free(model, inputs[0].data);
  minilm_memory_free(model, inputs[1].data);
  minilm_memory_free(model, output.data);
  minilm_session_destroy(session);
  minilm_model_destroy(model);
  return EXIT_SUCCESS;
}
