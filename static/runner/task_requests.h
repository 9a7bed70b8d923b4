// The requests for a tokenizer and a task. Bodies are safetensors, in which a text is bytes. docs/runner.md lists them.
#pragma once

#include "runner/requests.h"
#include "runner/task_calls.h"

namespace runner {

class TaskRequest {
 public:
  TaskRequest(const TaskCalls& calls, std::string_view body) : calls_(calls), api_(calls.api), session_(calls.service.session()), given_(read_tensors(body)) {}

  // A failure of the C API is an answer too, with its status and its message.
  std::string answer(const Message& request) {
    try {
      perform(request);
    } catch (const aitbuild::Error& error) {
      results_.clear();
      put("status", Ids{error.status}), put_text("message", error.what());
    }
    return write_tensors(results_);
  }

 private:
  void perform(const Message& request) {
    const std::string& word = request.word;
    const int32_t sequence = std::clamp<int64_t>(number<int64_t>("sequence"), -1, INT32_MAX);
    int32_t count = 0;
    int64_t length = 0;
    ait_generation made;
    Ids types;
    if (word == "tokenize") put("ids", calls_.tokenize(bytes("text"), bytes("pair"), &types)), put("types", types);
    else if (word == "messages") put("ids", calls_.tokenize(given_messages()));
    else if (word == "text") put_text("text", calls_.detokenize(values<int64_t>("ids")));
    else if (word == "start") start();
    else if (word == "advance") calls_.check(api_.advance_for(session_, number<float>("seconds"), &count, nullptr)), put("running", Ids{count});
    else if (word == "result") calls_.check(api_.sequence_result(session_, sequence, &made)), put_generation(made);
    else if (word == "release") calls_.check(api_.sequence_release(session_, sequence));
    else if (word == "length") calls_.check(api_.sequence_length(session_, sequence, &length)), put("length", Ids{length});
    else if (word == "truncate") calls_.check(api_.sequence_truncate(session_, sequence, number<int64_t>("length"), nullptr));
    else if (word == "embed") put("embeddings", calls_.embed(texts("text"), optional("prompt_name")));
    else if (word == "speech") transcribe();
    else refuse_request(request);
  }

  std::vector<ait_message> given_messages() const {
    std::vector<ait_message> messages;
    while (const char* role = optional("role/" + std::to_string(messages.size())))
      messages.push_back({role, as_text(bytes("content/" + std::to_string(messages.size())))});
    return messages;
  }

  void start() {
    const Ids tokens = values<int64_t>("ids");
    const std::vector<ait_message> messages = given_messages();
    const ait_prompt prompt{{optional("text"), bytes("text").size()}, tokens.data(), tokens.size(), messages.data(), messages.size()};
    const ait_generate_options options{sizeof options, number<int64_t>("max_tokens"), number<float>("temperature"), number<float>("top_p"),
                                       number<int64_t>("top_k"), number<uint64_t>("seed"), nullptr, nullptr};
    int32_t sequence;
    calls_.check(api_.sequence_start(session_, &prompt, &options, &sequence, nullptr));
    put("sequence", Ids{sequence});
  }

  void transcribe() {
    const ait_transcribe_options options{sizeof options, optional("language"), number<int64_t>("translates") != 0,
                                         number<int64_t>("has_timestamps") != 0, number<int64_t>("max_tokens"), nullptr, nullptr};
    const std::vector<float> samples = values<float>("samples");
    ait_generation made;
    calls_.check(optional("wav") ? api_.transcribe_wav(session_, bytes("wav").data(), bytes("wav").size(), &options, &made, nullptr)
                                 : api_.transcribe(session_, samples.data(), samples.size(), &options, &made, nullptr));
    put_generation(made);
  }

  const char* optional(const std::string& name) const { return given_.count(name) ? given_.at(name).bytes.c_str() : nullptr; }
  std::string_view bytes(const std::string& name) const { return given_.count(name) ? std::string_view(given_.at(name).bytes) : ""; }

  // Those named NAME/0, NAME/1 and so on.
  std::vector<std::string> texts(const std::string& name) const {
    std::vector<std::string> found;
    while (optional(name + "/" + std::to_string(found.size()))) found.emplace_back(bytes(name + "/" + std::to_string(found.size())));
    return found;
  }

  template <class T>
  std::vector<T> values(const std::string& name) const {
    std::vector<T> found(bytes(name).size() / sizeof(T));
    std::copy_n(bytes(name).data(), found.size() * sizeof(T), reinterpret_cast<char*>(found.data()));
    return found;
  }

  template <class T>
  T number(const std::string& name) const { return bytes(name).size() < sizeof(T) ? T() : values<T>(name)[0]; }

  template <class T>
  void put(const std::string& name, const std::vector<T>& items) {
    const int32_t dtype = sizeof(T) == 8 ? AIT_INT64 : sizeof(T) == 4 ? AIT_FLOAT32 : AIT_UINT8;
    const char* start = reinterpret_cast<const char*>(items.data());
    results_[name] = {{nullptr, dtype, 1, {int64_t(items.size())}}, {start, start + items.size() * sizeof(T)}};
  }

  void put_text(const std::string& name, std::string_view text) { put(name, std::vector<char>(text.begin(), text.end())); }

  void put_generation(const ait_generation& made) {
    put("tokens", Ids(made.tokens, made.tokens + made.token_count)), put_text("text", {made.text.data, made.text.size});
    put("counts", Ids{made.state, int64_t(made.prompt_tokens), int64_t(made.reused_tokens)});
  }

  const TaskCalls& calls_;
  const ait_task_api& api_;
  ait_session* session_;
  const Tensors given_;
  Tensors results_;
};

}  // namespace runner
