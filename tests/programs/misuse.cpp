// Misuses the model of tests/support/lookup.py, on any device. It prints nothing if every status is the right one.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <functional>

#include "model.h"

namespace {

void require(bool holds, int line) {
  if (!holds) fprintf(stderr, "line %d; the last error was: %s\n", line, model_last_error()), exit(1);
}

#define REQUIRE(condition) require(condition, __LINE__)
#define EXPECT(call, status, text) REQUIRE((call) == (status) && strstr(model_last_error(), text))

model_model* lender;  // of device memory, to an allocator
int blocks = 0, allowed = 1000;

void* allocate(void*, size_t bytes) {
  void* data = nullptr;
  if (allowed-- > 0 && model_memory_allocate(lender, bytes, &data) == AIT_OK) ++blocks;
  return data;
}

void release(void*, void* data) { --blocks, model_memory_free(lender, data); }

struct Call {
  ait_tensor in[2], out[2];

  // Every pointer is aligned to its element size, and to no more.
  explicit Call(char* memory)
      : in{{memory + 8, AIT_INT64, 1, {2}}, {memory + 36, AIT_FLOAT32, 1, {2}}},
        out{{memory + 68, AIT_FLOAT32, 2, {2, 10}}, {memory + 200, AIT_INT64, 0, {}}} {
    const int64_t ids[] = {0, 0};
    const float shifts[] = {0, 1};
    REQUIRE(!model_memory_copy(lender, in[0].data, ids, 16) && !model_memory_copy(lender, in[1].data, shifts, 8));
  }

  ait_status run(model_session* session) {
    const ait_status status = model_run(session, in, 2, out, 2, nullptr);
    return status ? status : model_session_check(session, nullptr);
  }

  bool is_right(model_session* session) {
    float sums[20];
    return !run(session) && !model_memory_copy(lender, sums, out[0].data, 80) && sums[0] == 819 && sums[10] == 1008;
  }
};

void check_description() {
  const ait_model_info& info = *model_info();
  REQUIRE(info.abi_version == AIT_ABI_VERSION && !strcmp(info.name, "model") && *info.aitbuild_version);
  REQUIRE(info.dim_count == 1 && !strcmp(info.dims[0].name, "n") && info.dims[0].min == 1 && info.dims[0].max == 5000);
  REQUIRE(info.input_count == 2 && !strcmp(info.inputs[1].name, "shift") && info.inputs[0].dtype == AIT_INT64);
  REQUIRE(info.inputs[0].shape[0].dim == 0 && !info.inputs[0].is_written && info.state_bytes > 0);
  REQUIRE(info.output_count == 2 && info.outputs[0].largest_shape[0] == 5000 && info.outputs[0].largest_shape[1] == 10);
}

void check_calls(model_session* session, char* memory) {
  const auto spoilt = [&](const std::function<void(Call&)>& spoil) {
    REQUIRE(Call(memory).is_right(session));
    Call call(memory);
    spoil(call);
    return call.run(session);
  };
  const int64_t far = int64_t(1) << 40;
  EXPECT(spoilt([](Call& c) { c.out[0].data = nullptr; }), AIT_NULL_POINTER, "output 'sums'");
  EXPECT(spoilt([](Call& c) { c.in[1].dtype = AIT_INT32; }), AIT_WRONG_DTYPE, "input 'shift'");
  EXPECT(spoilt([](Call& c) { c.in[0].rank = -1; }), AIT_WRONG_RANK, "input 'ids'");
  EXPECT(spoilt([](Call& c) { c.out[0].shape[1] = 9; }), AIT_WRONG_SIZE, "output 'sums'");
  EXPECT(spoilt([](Call& c) { c.in[0].shape[0] = INT64_MIN; }), AIT_DIM_OUT_OF_RANGE, "input 'ids'");
  EXPECT(spoilt([](Call& c) { c.in[1].shape[0] = 1; }), AIT_DIMS_DISAGREE, "input 'shift'");
  EXPECT(spoilt([](Call& c) { c.out[1].data = c.in[0].data; }), AIT_OVERLAP, "output 'calls' overlaps input 'ids'");
  EXPECT(spoilt([&](Call& c) { c.in[0].data = memory + 4; }), AIT_MISALIGNED, "input 'ids'");
  EXPECT(spoilt([&](Call& c) { model_memory_copy(lender, c.in[0].data, &far, 8); }), AIT_INDEX_OUT_OF_RANGE, "'ids'");
  EXPECT(model_session_reset(session), AIT_OK, "");

  Call call(memory);
  EXPECT(model_run(session, call.in, 1, call.out, 2, nullptr), AIT_WRONG_COUNT, "2 inputs");
  EXPECT(model_run(session, call.in, 2, call.out, -1, nullptr), AIT_WRONG_COUNT, "2 outputs");
  EXPECT(model_run(session, nullptr, 2, call.out, 2, nullptr), AIT_NULL_POINTER, "inputs");
  EXPECT(model_run(nullptr, call.in, 2, call.out, 2, nullptr), AIT_NULL_POINTER, "session");
  EXPECT(model_output_shapes(lender, call.in, 2, nullptr, 2), AIT_NULL_POINTER, "outputs");
  EXPECT(model_session_check(nullptr, nullptr), AIT_NULL_POINTER, "session");
  EXPECT(model_session_reset(nullptr), AIT_NULL_POINTER, "session");
  REQUIRE(call.is_right(session));
}

// The allocator fails at its first call, then at its second, and so on, until a call gets through.
void check_allocator(char* memory) {
  ait_model_options options = {sizeof options, 0, nullptr, {allocate, release, nullptr}};
  for (int budget = 0;; ++budget) {
    allowed = budget;
    model_model* model = nullptr;
    model_session* session = nullptr;
    ait_status status = model_model_create(&options, &model);
    if (!status) status = model_session_create(model, nullptr, &session);
    model_model_destroy(model);  // which the session outlives
    if (!status) status = Call(memory).run(session);
    if (status) EXPECT(status, AIT_OUT_OF_MEMORY, "cannot allocate");
    allowed = 1000;
    REQUIRE(!session || (Call(memory).is_right(session) && blocks > 0));
    model_session_destroy(session);
    REQUIRE(blocks == 0 && (status || budget > 0));
    if (!status) break;
  }
}

void check_workspace(char* memory) {
  ait_session_options options = {sizeof options, 2, nullptr, 0};
  model_session* session;
  size_t bytes;
  void* workspace;
  REQUIRE(!model_workspace_size(lender, &options, &bytes) && !model_memory_allocate(lender, bytes, &workspace));
  const std::vector<char> rubbish(bytes, 0x7F);
  REQUIRE(!model_memory_copy(lender, workspace, rubbish.data(), bytes));
  options.workspace = workspace, options.workspace_bytes = bytes - 1;
  EXPECT(model_session_create(lender, &options, &session), AIT_BAD_OPTION, "workspace");
  options.workspace = static_cast<char*>(workspace) + 16, options.workspace_bytes = bytes;
  EXPECT(model_session_create(lender, &options, &session), AIT_MISALIGNED, "workspace");
  options.workspace = workspace;
  REQUIRE(!model_session_create(lender, &options, &session) && Call(memory).is_right(session));
  model_session_destroy(session);
  model_memory_free(lender, workspace);
}

}  // namespace

int main() {
  check_description();
  ait_model_options options = {};
  EXPECT(model_model_create(&options, &lender), AIT_BAD_OPTION, "struct_size");
  options.struct_size = sizeof options, options.device = 99;
  REQUIRE(model_model_create(&options, &lender) && strstr(model_last_error(), "99") && !lender);
  EXPECT(model_model_create(nullptr, nullptr), AIT_NULL_POINTER, "model");

  model_session* session;
  void* memory;
  REQUIRE(!model_model_create(nullptr, &lender) && !model_session_create(lender, nullptr, &session));
  EXPECT(model_memory_allocate(lender, size_t(1) << 60, &memory), AIT_OUT_OF_MEMORY, "cannot allocate");
  REQUIRE(!model_memory_allocate(lender, 256, &memory));
  check_calls(session, static_cast<char*>(memory));
  check_allocator(static_cast<char*>(memory));
  check_workspace(static_cast<char*>(memory));
  model_memory_free(lender, memory);
  model_session_destroy(session);
  model_model_destroy(lender);
}
