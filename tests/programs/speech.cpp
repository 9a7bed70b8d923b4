// Calls examples/speech through the C++ wrapper, on a CPU.
#include <cassert>

#include "speech.h"

template <class Action>
ait_status status_of(const Action& action) {
  try {
    return action(), AIT_OK;
  } catch (const aitbuild::Error& error) {
    return error.status;
  }
}

int main() {
  const aitbuild::Model model(speech_api());
  aitbuild::Session session(model), other(model);
  const int32_t encode = model.function("encode"), decode = model.function("decode");
  assert(model.function_info(encode).output_count == 0);
  assert(status_of([&] { model.function("transcribe"); }) == AIT_BAD_OPTION);

  std::vector<float> mels(16 * 8, 0.5f);
  int64_t id = 7;
  const std::vector<ait_tensor> token = {{&id, AIT_INT64, 1, {1}}};
  const auto next = [&](aitbuild::Session& in) {
    std::vector<ait_tensor> outputs = model.output_shapes_of(decode, token);
    std::vector<float> logits(outputs[0].shape[1]);
    outputs[0].data = logits.data();
    in.call(decode, token, outputs);
    return logits;
  };
  session.call(encode, {{mels.data(), AIT_FLOAT32, 2, {16, 8}}}, {});
  const std::string saved = session.save_state();
  other.copy_state(session);
  const std::vector<float> first = next(session);
  assert(next(other) == first && next(other) != first);
  other.restore_state(saved);
  assert(next(other) == first);
  assert(status_of([&] { other.restore_state("junk"); }) == AIT_BAD_STATE);

  // As the table of a library of release 0.1.0 ends.
  ait_api older = *speech_api();
  older.struct_size = offsetof(ait_api, function_output_shapes);
  assert(status_of([&] { aitbuild::Model(&older).function("encode"); }) == AIT_BAD_OPTION);
}
