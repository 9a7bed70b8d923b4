// The tokens and the text that a generation or a transcription has made so far.
#pragma once

#include "tokenizer/tokenizer.h"

namespace ait {

class Answer {
 public:
  int32_t state = AIT_STOPPED;
  size_t prompt_tokens = 0, reused_tokens = 0;

  Answer() = default;

  // Without a tokenizer there is no text.
  Answer(const Tokenizer* tokenizer, ait_text_callback on_text, void* context) : state(AIT_RUNNING), on_text_(on_text), context_(context) {
    if (tokenizer) decoder_.emplace(tokenizer->spelling());
  }

  bool is_running() const { return state == AIT_RUNNING; }
  size_t size() const { return tokens_.size(); }

  void add(int64_t token) {
    tokens_.push_back(token);
    if (decoder_) decoder_->add(token);
    if (!tell()) end(AIT_STOPPED);
  }

  void end(int32_t how) {
    if (!is_running()) return;
    state = how;
    if (decoder_) decoder_->finish();
    if (how != AIT_STOPPED) tell();
  }

  ait_generation result() const {
    const ait_text text = decoder_ ? ait_text{decoder_->text().c_str(), decoder_->text().size()} : ait_text{"", 0};
    return {tokens_.data(), tokens_.size(), text, state, prompt_tokens, reused_tokens};
  }

 private:
  bool tell() {
    const ait_text text = result().text, fresh{text.data + told_, text.size - told_};
    told_ = text.size;
    return !on_text_ || !fresh.size || !on_text_(context_, fresh);
  }

  Ids tokens_;
  std::optional<Decoder> decoder_;
  size_t told_ = 0;
  ait_text_callback on_text_ = nullptr;
  void* context_ = nullptr;
};

}  // namespace ait
