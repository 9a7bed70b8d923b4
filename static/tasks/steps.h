// Runs a decoder's functions: it feeds tokens into the sequences' caches, and chooses those that follow.
#pragma once

#include <utility>

#include "tasks/call.h"
#include "tokenizer/models.h"

namespace ait {

// What `sample` does to a token's logit first. aitbuild/frontend/tasks/decoding.py has the same numbers.
enum Mark : uint8_t { kPlain, kPenalised, kBanned, kTimestamp };

struct Draw {
  float temperature = 0, top_k = 0, top_p = 0;
};

// How the next token of each row is chosen.
struct Choice {
  std::vector<Draw> draws;
  Ids keys;
  const uint8_t* marks;  // a row for each, if the library takes any
};

class Steps {
 public:
  explicit Steps(Session* session)
      : session_(session), step_(session, "step"), other_step_(session, "step"), prefill_(session, "prefill"), sample_(session, "sample") {}

  size_t vocabulary() const { return sample_.largest("logits", 1); }
  size_t most_rows() const { return step_.largest("tokens", 0); }
  bool takes_marks() const { return sample_.takes("marks"); }

  // Of an encoder-decoder. The step needs only its length.
  void set_source(const Ids& source) {
    for (Call* step : {&step_, &other_step_}) step->set("source", source.data(), {source.size()});
  }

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

  // The tokens that follow the last step's.
  Ids choose(const Choice& choice, void* stream) {
    Ids tokens(choice.draws.size());
    prepare(choice);
    is_running_ = false;
    sample_.run(stream, tokens.data());
    return tokens;
  }

  // Chooses one sequence's token. The step that takes it is enqueued before the host has it, so a GPU need not wait for the host.
  int64_t choose_and_step(const Choice& choice, int64_t position, int64_t sequence, void* stream) {
    Call& step = last_ == &step_ ? other_step_ : step_;
    prepare(choice);
    step.take("tokens", sample_, {1, 1});
    step.set("positions", &position, {1});
    step.set("sequences", &sequence, {1});
    sample_.send_inputs_aside(), step.send_inputs_aside();
    sample_.start(stream);
    require_ok(note_progress(session_, stream));
    step.start(stream);
    last_ = &step, is_running_ = true;
    int64_t token;
    require_ok(fetch(session_, &token, sample_.output().data, sizeof token, stream));
    return token;
  }

  void wait(void* stream) {
    if (std::exchange(is_running_, false)) last_->wait(stream);
  }

 private:
  void prepare(const Choice& choice) {
    const size_t rows = choice.draws.size();
    sample_.take("logits", *last_, {rows, vocabulary()});
    sample_.set("settings", choice.draws.data(), {rows, 3});
    sample_.set("keys", choice.keys.data(), {rows, 1});
    sample_.set("marks", choice.marks, {rows, vocabulary()});
  }

  void begin(Call* call, const int64_t* tokens, size_t rows, size_t count, const int64_t* positions, const int64_t* sequences, void* stream) {
    wait(stream);
    call->set("tokens", tokens, {rows, count});
    call->set("positions", positions, {rows});
    call->set("sequences", sequences, {rows});
    call->start(stream);
    last_ = call, is_running_ = true;
  }

  Session* session_;
  Call step_, other_step_;  // which take turns, so that one gets its inputs while the other runs
  Call prefill_, sample_;
  Call* last_ = nullptr;
  bool is_running_ = false;
};

}  // namespace ait
