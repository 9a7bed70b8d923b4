// A task's C API with strings, vectors and exceptions.
#pragma once

#include "runner/service.h"
#include "tasks/abi.h"

namespace runner {

using Ids = std::vector<int64_t>;

inline ait_text as_text(std::string_view text) { return {text.data(), text.size()}; }

struct TaskCalls {
  const ait_task_api& api;
  Service& service;

  void check(ait_status status) const {
    if (status != AIT_OK) throw aitbuild::Error(status, service.last_error());
  }

  // An empty pair is none.
  Ids tokenize(std::string_view text, std::string_view pair, Ids* types) const {
    const ait_text second = as_text(pair);
    Ids ids;
    size_t count = text.size() + pair.size() + 16;
    for (ait_status status = AIT_TOO_SMALL; status == AIT_TOO_SMALL;) {
      ids.resize(count), types->resize(count);
      if ((status = api.tokenize(as_text(text), &second, ids.data(), types->data(), ids.size(), &count)) != AIT_TOO_SMALL) check(status);
    }
    ids.resize(count), types->resize(count);
    return ids;
  }

  Ids tokenize(const std::vector<ait_message>& messages) const {
    size_t count = 0;
    if (const ait_status status = api.tokenize_messages(messages.data(), messages.size(), nullptr, 0, &count); status != AIT_TOO_SMALL) check(status);
    Ids ids(count);
    check(api.tokenize_messages(messages.data(), messages.size(), ids.data(), count, &count));
    return ids;
  }

  std::string detokenize(const Ids& ids) const {
    size_t size = 0;
    if (const ait_status status = api.detokenize(ids.data(), ids.size(), nullptr, 0, &size); status != AIT_TOO_SMALL) check(status);
    std::string text(size, 0);
    check(api.detokenize(ids.data(), ids.size(), text.data(), size + 1, &size));
    return text;
  }

  std::vector<float> embed(const std::vector<std::string>& texts, const char* prompt_name) const {
    std::vector<ait_text> views;
    for (const std::string& text : texts) views.push_back(as_text(text));
    std::vector<float> embeddings(texts.size() * api.info()->embedding_size);
    const ait_embed_options options{sizeof options, prompt_name};
    check(api.embed(service.session(), views.data(), views.size(), &options, embeddings.data(), nullptr));
    return embeddings;
  }
};

}  // namespace runner
