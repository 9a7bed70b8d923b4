#if defined(__cplusplus) && __cplusplus >= 201703L && defined(__cpp_exceptions) && !defined(AIT_NO_CXX_WRAPPER)
#define AIT_NO_CXX_WRAPPER /* one serves every model */

#include <memory>
#include <stdexcept>
#include <vector>

namespace aitbuild {

struct Error : std::runtime_error {
  Error(ait_status code, const char* message) : std::runtime_error(message), status(code) {}
  ait_status status;
};

/* Copies share one model, which lasts as long as any of them, or any session or buffer made from one. */
class Model {
 public:
  explicit Model(const ait_api* api, ait_model_options options = {}) : api_(api) {
    options.struct_size = sizeof options;
    ait_model* created = nullptr;
    check(api->model_create(&options, &created));
    model_.reset(created, api->model_destroy);
  }

  const ait_model_info& info() const { return *api_->info(); }
  const char* target() const { return api_->model_target(model_.get()); }

  /* Their data is null. */
  std::vector<ait_tensor> output_shapes(const std::vector<ait_tensor>& inputs) const {
    std::vector<ait_tensor> outputs(static_cast<size_t>(info().output_count));
    check(api_->output_shapes(model_.get(), inputs.data(), count(inputs), outputs.data(), count(outputs)));
    return outputs;
  }

  size_t workspace_size(ait_session_options options = {}) const {
    options.struct_size = sizeof options;
    size_t bytes = 0;
    check(api_->workspace_size(model_.get(), &options, &bytes));
    return bytes;
  }

  std::shared_ptr<void> allocate(size_t bytes) const {
    void* data = nullptr;
    check(api_->memory_allocate(model_.get(), bytes, &data));
    return {data, [self = *this](void* block) { self.api_->memory_free(self.model_.get(), block); }};
  }

  void copy(void* to, const void* from, size_t bytes) const { check(api_->memory_copy(model_.get(), to, from, bytes)); }

 private:
  friend class Session;

  static int32_t count(const std::vector<ait_tensor>& tensors) { return static_cast<int32_t>(tensors.size()); }

  void check(ait_status status) const {
    if (status != AIT_OK) throw Error(status, api_->last_error());
  }

  const ait_api* api_;
  std::shared_ptr<ait_model> model_;
};

class Session {
 public:
  explicit Session(const Model& model, ait_session_options options = {})
      : model_(model), session_(nullptr, model.api_->session_destroy) {
    options.struct_size = sizeof options;
    ait_session* created = nullptr;
    model_.check(model_.api_->session_create(model_.model_.get(), &options, &created));
    session_.reset(created);
  }

  void run(const std::vector<ait_tensor>& inputs, const std::vector<ait_tensor>& outputs, void* stream = nullptr) {
    model_.check(model_.api_->run(session_.get(), inputs.data(), Model::count(inputs), outputs.data(),
                                  Model::count(outputs), stream));
  }

  void check(void* stream = nullptr) { model_.check(model_.api_->session_check(session_.get(), stream)); }
  void reset() { model_.check(model_.api_->session_reset(session_.get())); }

 private:
  Model model_;
  std::unique_ptr<ait_session, void (*)(ait_session*)> session_;
};

}  // namespace aitbuild

#endif
