// Runs a decoder's functions: it feeds tokens into the sequences' caches, and chooses those that follow.
#pragma once

#include <utility>

#include "tasks/call.h"
#include "tokenizer/models.h"

namespace ait {

// What `sample` does to a token's logit first. aitbuild/frontend/tasks/sampler.py has the same numbers.
enum Mark : uint8_t { kPlain, kPenalised, kBanned, kTimestamp };

struct Draw {
  float temperature = 0, top_k = 0, top_p = 0;
};

class Steps {
 public:
  explicit Steps(Session* session) : step_(session, "step"), prefill_(session, "prefill"), sample_(session, "sample") {}

  size_t vocabulary() const { return sample_.largest("logits", 1); }
  size_t most_rows() const { return step_.largest("tokens", 0); }
  bool takes_marks() const { return sample_.takes("marks"); }

  // Of an encoder-decoder. The step needs only its length.
  void set_source(const Ids& source) { step_.set("source", source.data(), {source.size()}); }

  // Each row's token goes to that position of that sequence.
  void step(const Ids& tokens, const Ids& positions, const Ids& sequences, void* stream) {
    begin(&step_, tokens.data(), tokens.size(), 1, positions.data(), sequences.data(), stream);
  }

  // One sequence's tokens, from a position on.
  void feed(int64_t sequence, const Ids& tokens, size_t position, void* stream) {
    while (position < tokens.size()) {
      const int64_t first = position;
      const size_t count = std::min(tokens.size() - position, prefill_.exists() ? prefill_.largest("tokens", 1) : 1);
      begin(count > 1 ? &prefill_ : &step_, &tokens[position], 1, count, &first, &sequence, stream);
      position += count;
    }
  }

  // The tokens that follow the last step's. `marks` has a row for each, if the library takes any.
  Ids choose(const std::vector<Draw>& draws, const Ids& keys, const uint8_t* marks, void* stream) {
    Ids tokens(draws.size());
    sample_.set("logits", last_->output());
    sample_.set("settings", draws.data(), {draws.size(), 3});
    sample_.set("keys", keys.data(), {draws.size(), 1});
    sample_.set("marks", marks, {draws.size(), vocabulary()});
    is_running_ = false;
    sample_.run(stream, tokens.data());
    return tokens;
  }

  void wait(void* stream) {
    if (std::exchange(is_running_, false)) last_->wait(stream);
  }

 private:
  void begin(Call* call, const int64_t* tokens, size_t rows, size_t count, const int64_t* positions, const int64_t* sequences, void* stream) {
    wait(stream);
    call->set("tokens", tokens, {rows, count});
    call->set("positions", positions, {rows});
    call->set("sequences", sequences, {rows});
    call->start(stream);
    last_ = call, is_running_ = true;
  }

  Call step_, prefill_, sample_;
  Call* last_ = nullptr;
  bool is_running_ = false;
};

}  // namespace ait
