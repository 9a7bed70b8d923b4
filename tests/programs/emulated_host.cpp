// Looks at what a library leaves behind in the emulated CUDA runtime. It is linked with the library's objects.
//
//   emulated_host contexts | fork | variants   for the model of tests/support/lookup.py; silent if all is right
//   emulated_host pinned [WEIGHTS]             prints the most bytes that loading pinned, and those that stay pinned
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../emulator/driver.h"
#include "model.h"
#include "runtime/backend.h"

namespace {

void require(bool holds, const char* what) {
  if (!holds) fprintf(stderr, "%s; the last error was: %s\n", what, model_last_error()), _exit(1);
}

#define REQUIRE(condition) require(condition, #condition)

void use_gpu_1_with(emulator::Context* callers) {
#define KEEPS_CONTEXT(call) require(((call), emulator::current_context == callers), #call " changed the context")
  emulator::current_context = callers;
  ait_model_options options = {};
  options.struct_size = sizeof options, options.device = 1;
  model_model* model;
  model_session* session;
  void* memory;
  KEEPS_CONTEXT(REQUIRE(!model_model_create(&options, &model)));
  KEEPS_CONTEXT(REQUIRE(!model_session_create(model, nullptr, &session)));
  KEEPS_CONTEXT(REQUIRE(!model_memory_allocate(model, 1024, &memory)));
  const char zeros[1024] = {};
  KEEPS_CONTEXT(REQUIRE(!model_memory_copy(model, memory, zeros, sizeof zeros)));
  char* start = static_cast<char*>(memory);
  const ait_tensor in[] = {{start, AIT_INT64, 1, {2}}, {start + 256, AIT_FLOAT32, 1, {2}}};
  const ait_tensor out[] = {{start + 512, AIT_FLOAT32, 2, {2, 10}}, {start + 768, AIT_INT64, 0, {}}};
  for (int call = 0; call < 3; ++call) KEEPS_CONTEXT(REQUIRE(!model_run(session, in, 2, out, 2, nullptr)));
  KEEPS_CONTEXT(REQUIRE(!model_session_check(session, nullptr)));
  KEEPS_CONTEXT(REQUIRE(!model_session_reset(session)));
  KEEPS_CONTEXT(model_memory_free(model, memory));
  KEEPS_CONTEXT(model_session_destroy(session));
  KEEPS_CONTEXT(model_model_destroy(model));
}

void check_contexts() {
  emulator::Context own_on_0{0}, own_on_1{1};
  for (emulator::Context* callers : {static_cast<emulator::Context*>(nullptr), &own_on_0, &own_on_1, &emulator::primary_contexts[1]})
    use_gpu_1_with(callers);
  REQUIRE(!emulator::primary_contexts[0].exists && !own_on_0.uses && !own_on_1.uses);
}

void check_fork() {
  model_model *model, *other;
  model_session* session;
  REQUIRE(!model_model_create(nullptr, &model) && !model_session_create(model, nullptr, &session));
  if (!fork()) {
    const int uses = emulator::primary_contexts[0].uses;
    REQUIRE(model_run(session, nullptr, 0, nullptr, 0, nullptr) == AIT_DEVICE_ERROR && strstr(model_last_error(), "forked"));
    REQUIRE(model_session_check(session, nullptr) && model_session_reset(session) && model_model_create(nullptr, &other));
    model_session_destroy(session), model_model_destroy(model);
    REQUIRE(emulator::primary_contexts[0].uses == uses);
    _exit(0);
  }
  int status = 1;
  REQUIRE(wait(&status) > 0 && status == 0 && !model_session_reset(session));
}

// The emulated GPU is an A100, whose blocks have 163 KB.
void check_variants() {
  const ait::Variant variants[] = {{"large", nullptr, "", 80, true, 200 << 10}, {"small", nullptr, "", 80, true, 99 << 10}};
  ait::Program program = {};
  program.variants = {variants, 2};
  const ait::Variant* chosen;
  REQUIRE(!ait::backend::choose_variant(program, 0, &chosen) && chosen == &variants[1]);
}

void print_pinned(const char* weights) {
  ait_model_options options = {};
  options.struct_size = sizeof options, options.device = 1, options.weights_path = weights;
  model_model* model;
  REQUIRE(!model_model_create(&options, &model) && !emulator::primary_contexts[0].exists);
  printf("%zu %zu\n", emulator::most_pinned_bytes.load(), emulator::pinned_bytes.load());
}

}  // namespace

int main(int, char** argv) {
  if (!strcmp(argv[1], "contexts")) check_contexts();
  else if (!strcmp(argv[1], "fork")) check_fork();
  else if (!strcmp(argv[1], "variants")) check_variants();
  else print_pinned(argv[2]);
}
