#if defined(__cplusplus) && __cplusplus >= 201703L && defined(__cpp_exceptions) && !defined(AIT_NO_CXX_WRAPPER)
#define AIT_NO_CXX_WRAPPER /* one serves every model */

#include <memory>
#include <stdexcept>
#include <string>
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

  /* A function's number, by which `output_shapes_of` and `Session::call` take it. */
  int32_t function(const std::string& name) const {
    require_functions();
    std::string known;
    for (int32_t number = 0; number < info().function_count; ++number) {
      if (name == info().functions[number]->name) return number;
      known += (number ? ", " : "") + std::string(info().functions[number]->name);
    }
    throw Error(AIT_BAD_OPTION, ("there is no function '" + name + "'; the model has: " + known).c_str());
  }

  const ait_function_info& function_info(int32_t function) const {
    require_functions();
    if (function < 0 || function >= info().function_count)
      throw Error(AIT_BAD_OPTION, ("there is no function " + std::to_string(function)).c_str());
    return *info().functions[function];
  }

  std::vector<ait_tensor> output_shapes_of(int32_t function, const std::vector<ait_tensor>& inputs) const {
    std::vector<ait_tensor> outputs(static_cast<size_t>(function_info(function).output_count));
    check(api_->function_output_shapes(model_.get(), function, inputs.data(), count(inputs), outputs.data(), count(outputs)));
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

  /* This wrapper also serves the libraries of release 0.1.0, whose table is shorter. */
  void require_functions() const {
    if (api_->struct_size <= offsetof(ait_api, session_restore))
      throw Error(AIT_BAD_OPTION, "this library was built before there were functions and saved states; build it again");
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

  void call(int32_t function, const std::vector<ait_tensor>& inputs, const std::vector<ait_tensor>& outputs,
            void* stream = nullptr) {
    model_.require_functions();
    model_.check(model_.api_->function_run(session_.get(), function, inputs.data(), Model::count(inputs), outputs.data(),
                                           Model::count(outputs), stream));
  }

  /* After `check`: the outputs of the last call, with their true shapes. */
  std::vector<ait_tensor> result_shapes(std::vector<ait_tensor> outputs) {
    if (model_.api_->struct_size > offsetof(ait_api, result_shapes))
      model_.check(model_.api_->result_shapes(session_.get(), outputs.data(), Model::count(outputs)));
    return outputs;
  }

  void copy_state(Session& source, void* stream = nullptr) {
    model_.require_functions();
    if (source.model_.api_ != model_.api_) throw Error(AIT_BAD_STATE, "the sessions belong to two libraries");
    model_.check(model_.api_->session_copy(session_.get(), source.session_.get(), stream));
  }

  std::string save_state(void* stream = nullptr) {
    model_.require_functions();
    std::string saved(static_cast<size_t>(model_.info().saved_state_bytes), '\0');
    model_.check(model_.api_->session_save(session_.get(), saved.data(), saved.size(), stream));
    return saved;
  }

  void restore_state(const std::string& saved, void* stream = nullptr) {
    model_.require_functions();
    model_.check(model_.api_->session_restore(session_.get(), saved.data(), saved.size(), stream));
  }

  /* For the functions of a task, whose session is this one under the library's own type. */
  ait_session* get() const { return session_.get(); }

  void check(void* stream = nullptr) { model_.check(model_.api_->session_check(session_.get(), stream)); }
  void seed(uint64_t seed) {
    if (model_.api_->struct_size > offsetof(ait_api, session_seed)) model_.check(model_.api_->session_seed(session_.get(), seed));
  }
  void reset() { model_.check(model_.api_->session_reset(session_.get())); }

 private:
  Model model_;
  std::unique_ptr<ait_session, void (*)(ait_session*)> session_;
};

}  // namespace aitbuild

#endif
