// Ids to text, one at a time. Each stage holds back what a later token could still change, so text that has been given
// out is final, and is whole characters.
#pragma once

#include <ctype.h>
#include <stdlib.h>

#include "tokenizer/models.h"
#include "tokenizer/patterns.h"

namespace ait {

struct DecoderStage {
  enum Kind { kBytes, kFallback, kReplace, kStrip, kMetaspace, kSuffix, kSpaces };

  explicit DecoderStage(const Tables& tables)
      : is_joined(tables.number("is_joined")), has_text(tables.has("text")), text(tables.text("text")), pattern(tables["pattern"]),
        start(tables.number("start")), stop(tables.number("stop")) {
    constexpr Text kNames[] = {"bytes", "fallback", "replace", "strip", "metaspace", "suffix", "spaces"};
    kind = Kind(std::find(std::begin(kNames), std::end(kNames), tables.text("kind")) - kNames);
    const Span<uint16_t> letters = tables.array<uint16_t>("letters");
    if (letters.size) bytes.resize(*std::max_element(letters.begin(), letters.end()) + 1, -1);
    for (size_t byte = 0; byte < letters.size; ++byte) bytes[letters[byte]] = int16_t(byte);
  }

  Kind kind;
  bool is_joined;  // whether it gets parts of one text, and not separate tokens
  bool has_text;
  Text text;
  Pattern pattern;
  size_t start, stop;
  std::vector<int16_t> bytes;  // that each letter stands for
};

struct Spelling {
  explicit Spelling(const Tables& tables)
      : texts(tables.text("texts")), starts(tables.array<uint32_t>("starts")), flags(tables.array<uint8_t>("flags")),
        stages(tables.list<DecoderStage>("decoder")), prompt_marks(tables.array<int32_t>("prompt_marks")) {}

  Text texts;
  Span<uint32_t> starts;
  Span<uint8_t> flags;
  std::vector<DecoderStage> stages;
  Span<int32_t> prompt_marks;  // Whisper's: ids that begin with the first mark give no text until the second
};

class Decoder {
 public:
  // Unless it `streams`, the text may all wait for `finish`, which is quicker.
  explicit Decoder(const Spelling& spelling, bool streams = true) : spelling_(&spelling), states_(spelling.stages.size()), streams_(streams) {}

  const std::string& text() const { return text_; }

  // Special tokens are skipped, and so are ids past the vocabulary, which a model's padded table has.
  void add(int64_t id) {
    const Span<int32_t>& marks = spelling_->prompt_marks;
    if (marks.size) is_in_prompt_ = has_begun_ ? is_in_prompt_ && id != marks[1] : id == marks[0];
    has_begun_ = true;
    if (is_in_prompt_) return;
    if (uint64_t(id) >= spelling_->flags.size || spelling_->flags[id] & kIsSkipped) return;
    push(0, spelling_->texts.substr(spelling_->starts[id], spelling_->starts[id + 1] - spelling_->starts[id]));
  }

  void finish() {
    for (size_t number = 0; number < states_.size(); ++number) release(number, /*is_last=*/true);
  }

 private:
  struct State {
    std::string held, made;
    size_t count = 0;  // of the tokens so far; for a joined text's Strip, of the characters that may no longer go
  };

  static void replace_all(Text text, Text old, Text replacement, std::string* to) {
    for (size_t found; (found = text.find(old)) != Text::npos; text.remove_prefix(found + old.size())) to->append(text, 0, found).append(replacement);
    *to += text;
  }

  static bool is_byte_token(Text token) {
    return token.size() == 6 && starts_with(token, "<0x") && isxdigit(uint8_t(token[3])) && isxdigit(uint8_t(token[4])) && token[5] == '>';
  }

  // A token with any letter that stands for no byte is an added one, and stays as it is.
  static void append_bytes(const DecoderStage& stage, Text token, std::string* to) {
    const size_t before = to->size();
    for (size_t position = 0; position < token.size();) {
      const uint32_t letter = next_character(token, &position);
      if (letter >= stage.bytes.size() || stage.bytes[letter] < 0) return void(to->erase(before).append(token));
      *to += char(stage.bytes[letter]);
    }
  }

  static Text stripped(const DecoderStage& stage, Text token, size_t* count) {
    if (!stage.is_joined) *count = 0;
    for (; *count < stage.start && starts_with(token, stage.text); ++*count) token.remove_prefix(stage.text.size());
    if (!token.empty()) *count = stage.start;
    for (size_t i = 0; i < stage.stop && token.size() >= stage.text.size(); ++i) {
      if (token.substr(token.size() - stage.text.size()) == stage.text) token.remove_suffix(stage.text.size());
    }
    return token;
  }

  void push(size_t number, Text token) {
    if (number == states_.size()) return void(text_ += token);
    const DecoderStage& stage = spelling_->stages[number];
    State& state = states_[number];
    state.made.clear();
    switch (stage.kind) {
      case DecoderStage::kBytes:
        append_bytes(stage, token, &state.held);
        return streams_ ? release(number, false) : void();
      case DecoderStage::kFallback:
        if (is_byte_token(token)) return void(state.held += char(strtol(token.data() + 3, nullptr, 16)));
        release(number, false);
        return push(number + 1, token);
      case DecoderStage::kReplace:
        if (stage.is_joined) return state.held += token, streams_ ? release(number, false) : void();
        stage.pattern.replace(token, stage.text, &state.made);
        break;
      case DecoderStage::kStrip:
        return push(number + 1, stripped(stage, token, &state.count));
      case DecoderStage::kMetaspace:
        replace_all(token, stage.text, stage.start && !state.count ? "" : " ", &state.made);
        break;
      case DecoderStage::kSuffix:
        release(number, false);
        state.held = token, state.count = 1;
        return;
      case DecoderStage::kSpaces:
        if (state.count && stage.has_text && starts_with(token, stage.text)) token.remove_prefix(stage.text.size());
        else if (state.count) state.made = " ";
        state.made += token;
    }
    ++state.count;
    push(number + 1, state.made);
  }

  // All that a stage holds, unchanged, and if possible without a copy.
  void pass_on(size_t number) {
    std::string& held = states_[number].held;
    const DecoderStage* next = number + 1 < states_.size() ? &spelling_->stages[number + 1] : nullptr;
    if (next && next->kind == DecoderStage::kReplace && next->is_joined && states_[number + 1].held.empty()) return held.swap(states_[number + 1].held);
    push(number + 1, held);
    held.clear();
  }

  // Passes on as much as it can of what a stage holds.
  void release(size_t number, bool is_last) {
    const DecoderStage& stage = spelling_->stages[number];
    State& state = states_[number];
    if (stage.kind == DecoderStage::kSuffix ? !state.count : state.held.empty()) return;
    if (is_last && stage.kind == DecoderStage::kReplace && stage.pattern.find(state.held, 0).begin == state.held.size()) return pass_on(number);
    state.made.clear();
    size_t done = state.held.size();
    if (stage.kind == DecoderStage::kBytes) {
      done = append_lossily(state.held, is_last, &state.made);
    } else if (stage.kind == DecoderStage::kReplace) {
      done = stage.pattern.replace(state.held, stage.text, &state.made, !is_last);
    } else if (stage.kind == DecoderStage::kSuffix) {
      replace_all(state.held, stage.text, is_last ? "" : " ", &state.made);
    } else if (valid_size(state.held) == done) {
      state.made = state.held;
    } else {
      for (size_t i = 1; i < done; ++i) push(number + 1, kReplacement);  // one for each byte of the run
      state.made = kReplacement;
    }
    state.held.erase(0, done);
    push(number + 1, state.made);
  }

  const Spelling* spelling_;
  std::vector<State> states_;
  bool streams_;
  std::string text_;
  bool has_begun_ = false, is_in_prompt_ = false;
};

}  // namespace ait
