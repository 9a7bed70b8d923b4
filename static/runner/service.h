// One session, called with named tensors in the host's memory.
#pragma once

#include "runner/tensors.h"
#include "runtime/wrapper.h"

namespace runner {

// One call's tensors on the model's device.
struct Call {
  int32_t function;
  std::vector<ait_tensor> inputs, outputs;
  std::vector<std::shared_ptr<void>> memory;
};

inline Call prepare(const aitbuild::Model& model, int32_t function, const Tensors& given) {
  const ait_function_info& info = model.function_info(function);
  Call call{function, {}, {}, {}};
  for (int i = 0; i < info.input_count; ++i) {
    const auto found = given.find(info.inputs[i].name);
    if (found == given.end()) throw std::runtime_error(std::string("input '") + info.inputs[i].name + "' is missing");
    call.inputs.push_back(found->second.form);
  }
  call.outputs = model.output_shapes_of(function, call.inputs);
  for (auto* tensors : {&call.inputs, &call.outputs}) {
    for (ait_tensor& tensor : *tensors) tensor.data = call.memory.emplace_back(model.allocate(ait::byte_count(tensor))).get();
  }
  for (int i = 0; i < info.input_count; ++i) {
    const std::string& bytes = given.at(info.inputs[i].name).bytes;
    model.copy(call.inputs[i].data, bytes.data(), bytes.size());
  }
  return call;
}

inline Tensor fetch(const aitbuild::Model& model, const ait_tensor& form) {
  Tensor tensor{form, std::string(ait::byte_count(form), 0)};
  model.copy(tensor.bytes.data(), form.data, tensor.bytes.size());
  return tensor;
}

class Service {
 public:
  Service(const ait_api* api, const ait_model_options& model, const ait_session_options& session)
      : api_(api), model_(api, model), session_(model_, session) {}

  const aitbuild::Model& model() const { return model_; }
  ait_session* session() const { return session_.get(); }
  const char* last_error() const { return api_->last_error(); }
  const char* metadata() const { return api_->metadata(); }
  void reset() { session_.reset(); }
  void seed(uint64_t seed) { session_.seed(seed); }
  std::string save() { return session_.save_state(); }
  void restore(const std::string& saved) { session_.restore_state(saved); }

  void run_and_wait(const Call& call) {
    session_.call(call.function, call.inputs, call.outputs);
    session_.check();
  }

  // An input that the model changes comes back as changed/NAME.
  Tensors run(int32_t function, const Tensors& given) {
    const ait_function_info& info = model_.function_info(function);
    const Call call = prepare(model_, function, given);
    run_and_wait(call);
    Tensors results;
    const std::vector<ait_tensor> outputs = session_.result_shapes(call.outputs);
    for (int i = 0; i < info.output_count; ++i) results[info.outputs[i].name] = fetch(model_, outputs[i]);
    for (int i = 0; i < info.input_count; ++i) {
      if (info.inputs[i].is_written) results[std::string("changed/") + info.inputs[i].name] = fetch(model_, call.inputs[i]);
    }
    return results;
  }

 private:
  const ait_api* api_;
  aitbuild::Model model_;
  aitbuild::Session session_;
};

}  // namespace runner
