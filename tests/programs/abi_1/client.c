/* Uses every function and struct of ABI version 1, on the model of tests/support/lookup.py. Never change it. */
#include <model.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(condition) if (!(condition)) return __LINE__

static void* allocate(void* count, size_t bytes) {
  char* block = malloc(bytes + 2 * AIT_ALIGNMENT);
  char* data = block + 2 * AIT_ALIGNMENT - (uintptr_t)block % AIT_ALIGNMENT;
  ++*(int*)count;
  memcpy(data - sizeof block, &block, sizeof block);
  return data;
}

static void release(void* count, void* data) {
  void* block;
  memcpy(&block, (char*)data - sizeof block, sizeof block);
  --*(int*)count;
  free(block);
}

int main(void) {
  int blocks = 0;
  int64_t ids[1] = {0}, calls;
  float shift[1] = {1}, sums[10];
  ait_tensor inputs[2] = {{ids, AIT_INT64, 1, {1}}, {shift, AIT_FLOAT32, 1, {1}}}, outputs[2] = {{sums}, {&calls}};
  ait_model_options model_options = {sizeof model_options, 0, NULL, {allocate, release, &blocks}};
  ait_session_options session_options = {sizeof session_options, 2};
  const ait_model_info* info = model_info();
  model_model* model;
  model_session* session;

  REQUIRE(info->abi_version == 1 && info->dims[0].max == 5000 && info->outputs[0].largest_shape[1] == 10);
  REQUIRE(!strcmp(info->inputs[1].name, "shift") && info->inputs[1].shape[0].scale == 1 && info->state_bytes > 0);
  REQUIRE(model_api()->info() == info && model_api()->metadata() == model_metadata());
  REQUIRE(model_api()->memory_copy(NULL, NULL, NULL, 0) == 1 && model_api()->session_reset(NULL) == 1);
  REQUIRE(!model_model_create(&model_options, &model) && !strcmp(model_model_target(model), info->target));
  REQUIRE(!model_workspace_size(model, &session_options, &session_options.workspace_bytes));
  REQUIRE(!model_memory_allocate(model, session_options.workspace_bytes, &session_options.workspace));
  REQUIRE(!model_session_create(model, &session_options, &session) && blocks == 1);
  REQUIRE(!model_output_shapes(model, inputs, 2, outputs, 2) && outputs[0].dtype == 1 && outputs[1].dtype == 4);
  REQUIRE(!model_run(session, inputs, 2, outputs, 2, NULL) && !model_session_reset(session));
  REQUIRE(!model_run(session, inputs, 2, outputs, 2, NULL) && !model_session_check(session, NULL));
  REQUIRE(sums[0] == 1008 && calls == 101 && !model_memory_copy(model, ids, &calls, sizeof calls));
  REQUIRE(model_run(session, inputs, 2, outputs, 2, NULL) == 10 && strstr(model_last_error(), "ids"));
  model_session_destroy(session);
  model_memory_free(model, session_options.workspace);
  model_model_destroy(model);
  return blocks;
}
