// `task: embed`: texts of similar lengths share a call.
#pragma once

#include <numeric>

#include "tasks/call.h"
#include "tokenizer/tokenizer.h"

namespace ait {

class Embedder : public TaskWorker {
 public:
  Embedder(Session* session, const Tables& tables, const Tokenizer* tokenizer)
      : tokenizer_(*tokenizer), embed_(session, "embed"), prompts_(tables.list<Prompt>("prompts")), default_prompt_(tables.text("default_prompt")),
        size_(tables.number("embedding_size")), context_(tables.number("context")), padding_(tables.number("padding")),
        keeps_the_end_(tables.number("keeps_the_end")), sees_padding_(tables.number("sees_padding")) {}

  void embed(Span<ait_text> texts, const char* prompt_name, float* results, void* stream) {
    const Prompt* prompt = prompt_name || !default_prompt_.empty() ? &prompt_named(prompt_name ? prompt_name : default_prompt_) : nullptr;
    std::vector<Ids> all;
    for (const ait_text& text : texts)
      all.push_back(tokens_of(std::string(prompt ? prompt->text : Text()).append(require_utf8(text, "text " + decimal(all.size())))));
    std::vector<size_t> order(all.size());
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](size_t a, size_t b) { return all[a].size() > all[b].size(); });

    for (size_t first = 0, rows; first < order.size(); first += rows) {
      const size_t length = std::max<size_t>(all[order[first]].size(), 1), most = std::min(order.size() - first, embed_.largest("input_ids", 0));
      for (rows = 1; rows < most && may_be_padded(all[order[first + rows]].size(), length);) ++rows;
      Ids ids(rows * length, padding_), mask(rows * length, 0);
      for (size_t row = 0; row < rows; ++row) {
        const Ids& own = all[order[first + row]];
        std::copy(own.begin(), own.end(), &ids[row * length]), std::fill_n(&mask[row * length], own.size(), 1);
      }
      const int64_t skipped = prompt ? prompt->tokens : 0;
      std::vector<float> found(rows * size_);
      embed_.set("input_ids", ids.data(), {rows, length}), embed_.set("attention_mask", mask.data(), {rows, length});
      embed_.set("skipped", &skipped, {1});
      embed_.run(stream, found.data());
      for (size_t row = 0; row < rows; ++row) std::copy_n(&found[row * size_], size_, results + order[first + row] * size_);
    }
  }

 private:
  struct Prompt {
    explicit Prompt(const Tables& tables) : name(tables.text("name")), text(tables.text("text")), tokens(tables.number("tokens")) {}
    Text name, text;
    int64_t tokens;  // that a pooling which leaves the prompt out skips
  };

  const Prompt& prompt_named(Text name) const {
    std::string known;
    for (const Prompt& prompt : prompts_) {
      if (prompt.name == name) return prompt;
      known.append(known.empty() ? "" : ", ").append(prompt.name);
    }
    throw Failure{AIT_BAD_OPTION, "there is no prompt " + in_quotes(name) + "; the checkpoint has " + (known.empty() ? "none" : known)};
  }

  bool may_be_padded(size_t size, size_t length) const { return sees_padding_ ? size == length : 8 * (size + 2) >= 7 * length; }

  Ids tokens_of(Text text) const {
    Ids ids = tokenizer_.encode(text);
    const size_t excess = ids.size() - std::min(ids.size(), context_ - tokenizer_.added_around_one());
    const auto dropped = keeps_the_end_ ? ids.begin() : ids.end() - excess;
    ids.erase(dropped, dropped + excess);
    return tokenizer_.framed(ids, nullptr, nullptr);
  }

  const Tokenizer& tokenizer_;
  Call embed_;
  std::vector<Prompt> prompts_;
  Text default_prompt_;
  size_t size_, context_;
  int64_t padding_;
  bool keeps_the_end_;  // of a text that is too long
  bool sees_padding_;   // as a convolution does, whatever the mask says
};

}  // namespace ait
