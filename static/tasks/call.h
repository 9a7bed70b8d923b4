// One of the library's functions, with buffers on its device for the largest call.
#pragma once

#include <memory>
#include <vector>

#include "runtime/program.h"
#include "runtime/types.h"
#include "tasks/failure.h"

namespace ait {

inline void require_ok(ait_status status) {
  if (status != AIT_OK) throw Failure{status, last_error()};
}

class Call {
 public:
  using Shape = std::initializer_list<size_t>;

  // If the library lacks the function, the call has no inputs and `exists` is false.
  Call(Session* session, std::string_view name) : session_(session), model_(model_of(session)) {
    const ait_model_info& library = program_of(session).info;
    for (int32_t number = 0; number < library.function_count; ++number) {
      if (name == library.functions[number]->name) number_ = number, info_ = library.functions[number];
    }
    for (int i = 0; info_ && i < info_->input_count; ++i) inputs_.push_back(allocated(info_->inputs[i]));
    for (int i = 0; info_ && i < info_->output_count; ++i) outputs_.push_back(allocated(info_->outputs[i]));
    given_.resize(inputs_.size());
  }

  bool exists() const { return info_; }
  bool takes(std::string_view name) const { return position_of(name) < inputs_.size(); }
  size_t largest(std::string_view name, int axis) const { return info_->inputs[position_of(name)].largest_shape[axis]; }
  const ait_tensor& output() const { return outputs_[0]; }

  // It does nothing if the function has no such input. Values that the device has already are not sent again.
  // On a GPU, set an input again only when its last values have arrived.
  template <class T>
  void set(std::string_view name, const T* values, Shape shape) {
    const size_t position = position_of(name);
    if (position == inputs_.size()) return;
    const std::string_view bytes(reinterpret_cast<const char*>(values), byte_count(place(position, memory_[position].get(), shape)));
    if (Given& given = given_[position]; bytes != given.bytes) given.bytes = bytes, given.is_sent = false;
  }

  // The input is another call's result, which stays on the device.
  void take(std::string_view name, const Call& earlier, Shape shape) { place(position_of(name), earlier.output().data, shape); }

  // A copy among a GPU's kernels would hold them up. No earlier run of this call may still need its inputs.
  void send_inputs_aside() {
    send_inputs([&](void* to, const std::string& bytes) { return copy_aside(session_, to, bytes.data(), bytes.size()); });
  }

  // On a GPU it only enqueues.
  void start(void* stream) {
    send_inputs([&](void* to, const std::string& bytes) { return send(session_, to, bytes.data(), bytes.size(), stream); });
    require_ok(output_shapes(model_, number_, inputs_.data(), inputs_.size(), outputs_.data(), outputs_.size()));
    require_ok(run_for_task(session_, number_, inputs_.data(), inputs_.size(), outputs_.data(), outputs_.size(), stream));
  }

  void wait(void* stream) { require_ok(session_check(session_, stream)); }

  void run(void* stream, void* result = nullptr) {
    start(stream), wait(stream);
    if (result) require_ok(memory_copy(model_, result, output().data, byte_count(output())));
  }

 private:
  struct Given {
    std::string bytes;
    bool is_sent = true;
  };

  struct Release {
    const Model* model;
    void operator()(void* data) const { memory_free(model, data); }
  };

  template <class Send>
  void send_inputs(const Send& send_one) {
    for (size_t position = 0; position < given_.size(); ++position) {
      Given& given = given_[position];
      if (!given.is_sent) require_ok(send_one(memory_[position].get(), given.bytes));
      given.is_sent = true;
    }
  }

  size_t position_of(std::string_view name) const {
    size_t position = 0;
    while (position < inputs_.size() && name != info_->inputs[position].name) ++position;
    return position;
  }

  const ait_tensor& place(size_t position, void* data, Shape shape) {
    ait_tensor& tensor = inputs_[position];
    tensor.data = data;
    std::copy(shape.begin(), shape.end(), tensor.shape);
    return tensor;
  }

  ait_tensor allocated(const ait_tensor_info& port) {
    ait_tensor tensor{nullptr, port.dtype, port.rank, {}};
    std::copy(port.largest_shape, port.largest_shape + port.rank, tensor.shape);
    memory_.emplace_back(nullptr, Release{model_});
    require_ok(memory_allocate(model_, byte_count(tensor), &tensor.data));
    memory_.back().reset(tensor.data);
    return tensor;
  }

  Session* session_;
  const Model* model_;
  int32_t number_ = 0;
  const ait_function_info* info_ = nullptr;
  std::vector<ait_tensor> inputs_, outputs_;
  std::vector<Given> given_;
  std::vector<std::unique_ptr<void, Release>> memory_;  // the inputs', then the outputs'
};

}  // namespace ait
