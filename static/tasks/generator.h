// The token loop of `task: generate`, for all of a session's sequences.
#pragma once

#include <chrono>

#include "runtime/backend.h"
#include "tasks/answer.h"
#include "tasks/rules.h"

namespace ait {

// The tokens whose keys and values a cache holds. They lie in the session's record, and so are saved with its state.
class Held {
 public:
  Held(int32_t* place, size_t capacity) : place_(place), capacity_(capacity) {}

  size_t size() const { return std::min<size_t>(uint32_t(place_[0]), capacity_); }
  Ids tokens() const { return Ids(place_ + 1, place_ + 1 + size()); }
  size_t shared_with(const Ids& tokens) const { return std::mismatch(tokens.begin(), tokens.end(), place_ + 1, place_ + 1 + size()).first - tokens.begin(); }
  void cut(size_t size) { place_[0] = int32_t(size); }

  void extend_to(const Ids& tokens) {
    std::copy(tokens.begin() + size(), tokens.end(), place_ + 1 + size());
    cut(tokens.size());
  }

 private:
  int32_t* place_;
  size_t capacity_;
};

class Generator : public TaskWorker {
 public:
  Generator(Session* session, const Tables& tables, const Tokenizer* tokenizer)
      : session_(session), tokenizer_(tokenizer), rules_(tables["rules"]), steps_(session), encode_(session, "encode"),
        start_(tables.array<int64_t>("start")), context_(tables.number("context")), longest_source_(tables.number("longest_source")),
        prompt_vocabulary_(tables.number("prompt_vocabulary")), can_cut_(tables.number("can_cut")), sequences_(tables.number("sequences")) {}

  void state_was_replaced() override {
    for (Sequence& sequence : sequences_) sequence.answer.end(AIT_STOPPED);
  }

  // Reads the prompt and makes the first token, in the free sequence that suits it best.
  int32_t start(const Ids& prompt, const ait_generate_options& options, void* stream) {
    require_valid(prompt, options);
    const int32_t number = best_place_for(prompt);
    Sequence& sequence = sequences_[number];
    const bool has_source = encode_.exists();
    sequence = {false, options, has_source ? Ids(start_.begin(), start_.end()) : prompt, has_source ? prompt : Ids(),
                Answer(tokenizer_, options.on_text, options.context)};
    sequence.answer.prompt_tokens = prompt.size();
    keeping_state_whole(stream, [&] {
      const bool knows_source = has_source && !encode(number, stream);
      const size_t kept = reusable(number, sequence.tokens);
      sequence.answer.reused_tokens = knows_source ? prompt.size() : has_source ? 0 : kept;
      feed(number, sequence.tokens, kept, stream);
      choose({number}, stream);
    });
    sequence.is_taken = true;
    return number;
  }

  // Returns how many sequences still run.
  int32_t advance(void* stream) {
    const Ids numbers = running();
    for (size_t first = 0; first < numbers.size(); first += steps_.most_rows()) {
      const Ids rows(numbers.begin() + first, numbers.begin() + std::min(first + steps_.most_rows(), numbers.size()));
      keeping_state_whole(stream, [&] { step(rows, stream), choose(rows, stream); });
    }
    return running().size();
  }

  // Advances at least once, and then until a sequence ends or the time has passed.
  int32_t advance_for(double seconds, void* stream) {
    const auto began = std::chrono::steady_clock::now();
    const auto has_time = [&] { return std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count() < seconds; };
    const Ids numbers = running();
    do {
      if (numbers.size() == 1 && may_run_ahead()) keeping_state_whole(stream, [&] { run_ahead(numbers[0], has_time, stream); });
      else advance(stream);
    } while (!numbers.empty() && running() == numbers && has_time());
    return running().size();
  }

  const Answer& answer(int32_t number) { return at(number).answer; }
  size_t context() const { return context_; }
  size_t length(int32_t number) { return at(number), held(number).size(); }
  void release(int32_t number) { at(number).answer.end(AIT_STOPPED), at(number).is_taken = false; }

  void truncate(int32_t number, int64_t size, void* stream) {
    if (size < 0 || size_t(size) > length(number))
      throw Failure{AIT_BAD_OPTION, "the sequence holds " + decimal(length(number)) + " tokens, and cannot be cut to " + decimal(size)};
    at(number).answer.end(AIT_STOPPED);
    if (can_cut_ || size_t(size) == length(number)) return held(number).cut(size);
    Ids tokens = held(number).tokens();
    tokens.resize(size);
    keeping_state_whole(stream, [&] { feed(number, tokens, 0, stream), steps_.wait(stream); });
  }

 private:
  struct Sequence {
    bool is_taken = false;
    ait_generate_options options = {};
    Ids tokens;  // the decoder's, with the new ones
    Ids source;
    Answer answer;
  };

  Sequence& at(int32_t number) {
    if (number >= 0 && size_t(number) < sequences_.size()) return sequences_[number];
    throw Failure{AIT_BAD_OPTION, "there is no sequence " + decimal(number) + "; the library has " + decimal(sequences_.size())};
  }

  // Each sequence's part of the record is a count and the decoder's tokens, then a count and the source's.
  int32_t* record(size_t number) const { return record_of(session_) + number * (2 + context_ + longest_source_); }
  Held held(size_t number) const { return {record(number), context_}; }
  Held held_source(size_t number) const { return {record(number) + 1 + context_, longest_source_}; }

  Ids running() const {
    Ids numbers;
    for (size_t number = 0; number < sequences_.size(); ++number) {
      if (sequences_[number].answer.is_running()) numbers.push_back(number);
    }
    return numbers;
  }

  void require_valid(const Ids& prompt, const ait_generate_options& options) const {
    const auto require = [](bool holds, const char* message) {
      if (!holds) throw Failure{AIT_BAD_OPTION, message};
    };
    require(options.max_tokens >= 0, "max_tokens must not be negative");
    require(options.temperature >= 0 && options.temperature <= 1e30f, "temperature must be a number from 0 up");
    require(options.top_k >= 0, "top_k must not be negative");
    require(options.top_p >= 0 && options.top_p <= 1, "top_p must be from 0 to 1");
    require(!prompt.empty(), "the prompt has no tokens");
    if (const size_t most = encode_.exists() ? longest_source_ : context_; prompt.size() > most)
      throw Failure{AIT_CONTEXT_FULL, "the prompt has " + decimal(prompt.size()) + " tokens, and the context has room for " + decimal(most)};
    for (const int64_t token : prompt) {
      if (token < 0 || token >= prompt_vocabulary_)
        throw Failure{AIT_INDEX_OUT_OF_RANGE, "the prompt has the token " + decimal(token) + ", and the model has " + decimal(prompt_vocabulary_)};
    }
  }

  // The one in which the most is reused, less what is lost.
  int32_t best_place_for(const Ids& prompt) const {
    int32_t best = -1;
    int64_t best_gain = 0;
    for (size_t number = 0; number < sequences_.size(); ++number) {
      const Held own = encode_.exists() ? held_source(number) : held(number);
      const int64_t gain = 2 * int64_t(own.shared_with(prompt)) - int64_t(own.size());
      if (!sequences_[number].is_taken && (best < 0 || gain > best_gain)) best = number, best_gain = gain;
    }
    if (best >= 0) return best;
    throw Failure{AIT_BAD_OPTION, "all " + decimal(sequences_.size()) + " of the session's sequences are taken; release one, or raise task.sequences"};
  }

  // The last token is computed again in any case, for its logits. A recurrent state cannot go back.
  size_t reusable(size_t number, const Ids& tokens) const {
    const size_t shared = std::min(held(number).shared_with(tokens), tokens.size() - 1);
    return can_cut_ || shared == held(number).size() ? shared : 0;
  }

  // Returns whether it had to.
  bool encode(int64_t number, void* stream) {
    const Ids& source = sequences_[number].source;
    if (held_source(number).tokens() == source) return false;
    held(number).cut(0), held_source(number).cut(0);
    encode_.set("source", source.data(), {source.size()});
    encode_.set("sequences", &number, {1});
    encode_.run(stream);
    held_source(number).extend_to(source);
    return true;
  }

  void feed(size_t number, const Ids& tokens, size_t kept, void* stream) {
    held(number).cut(kept);
    steps_.set_source(held_source(number).tokens());
    steps_.feed(number, tokens, kept, stream);
    held(number).extend_to(tokens);
  }

  void step(const Ids& rows, void* stream) {
    Ids tokens, positions;
    for (const int64_t number : rows) tokens.push_back(sequences_[number].tokens.back()), positions.push_back(held(number).size());
    steps_.set_source(sequences_[rows[0]].source);
    steps_.step(tokens, positions, rows, stream);
    for (const int64_t number : rows) held(number).extend_to(sequences_[number].tokens);
  }

  // A step that is started too early may turn out to be needless. It must then leave no trace, and must not have failed,
  // as by an overflow.
  bool may_run_ahead() const {
    const List<Fault>& faults = program_of(session_).faults;
    const auto is_harmless = [](const Fault& fault) { return fault.status == AIT_OK || fault.status == AIT_INDEX_OUT_OF_RANGE; };
    const bool takes_any_token = size_t(prompt_vocabulary_) >= steps_.vocabulary();
    return !backend::kIsHost && can_cut_ && takes_any_token && std::all_of(faults.items, faults.items + faults.count, is_harmless);
  }

  // Makes tokens until the text or the time ends, or until the rules overrule one.
  template <class HasTime>
  void run_ahead(int64_t number, const HasTime& has_time, void* stream) {
    const auto& [_, options, tokens, source, answer] = sequences_[number];
    step({number}, stream);
    while (int64_t(answer.size()) + 1 != options.max_tokens && tokens.size() < context_ && has_time()) {
      const int64_t chosen = steps_.choose_and_step(choice_for({number}), tokens.size(), number, stream);
      add(number, chosen);
      if (!answer.is_running() || tokens.back() != chosen) return steps_.wait(stream);
      held(number).extend_to(tokens);
    }
    choose({number}, stream);  // the last, which no step follows
  }

  // SplitMix64, so that a token's noise depends on the seed and on its number alone.
  static int64_t key_for(uint64_t seed, size_t made) {
    const auto mixed = [](uint64_t bits) {
      bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9, bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
      return bits ^ bits >> 31;
    };
    return int64_t(mixed(mixed(seed) + (made + 1) * 0x9E3779B97F4A7C15));
  }

  Choice choice_for(const Ids& rows) {
    std::vector<Draw> draws;
    Ids keys;
    marks_.assign(steps_.takes_marks() ? rows.size() * steps_.vocabulary() : 0, kPlain);
    for (const int64_t number : rows) {
      const auto& [_, options, tokens, source, answer] = sequences_[number];
      if (!marks_.empty()) rules_.mark(tokens, answer.size(), source, &marks_[draws.size() * steps_.vocabulary()]);
      draws.push_back({options.temperature, float(options.top_k), options.top_p});
      keys.push_back(options.temperature > 0 ? key_for(options.seed, answer.size()) : 0);
    }
    return {draws, keys, marks_.data()};
  }

  void choose(const Ids& rows, void* stream) {
    const Ids chosen = steps_.choose(choice_for(rows), stream);
    for (size_t row = 0; row < rows.size(); ++row) add(rows[row], chosen[row]);
  }

  void add(int64_t number, int64_t chosen) {
    auto& [_, options, tokens, source, answer] = sequences_[number];
    tokens.push_back(rules_.overruled(chosen, tokens, answer.size(), options.max_tokens));
    answer.add(tokens.back());
    if (rules_.is_end(tokens.back())) answer.end(AIT_ENDED);
    if (int64_t(answer.size()) == options.max_tokens) answer.end(AIT_AT_MAX_TOKENS);
    if (tokens.size() > context_) answer.end(AIT_AT_FULL_CONTEXT);
  }

  // After a failure the caches may hold anything, so the session starts afresh.
  template <class Work>
  void keeping_state_whole(void* stream, const Work& work) {
    try {
      work();
    } catch (...) {
      session_check(session_, stream);  // so that no later call reports the faults of a step that still runs
      session_reset(session_);
      throw;
    }
  }

  Session* session_;
  const Tokenizer* tokenizer_;
  Rules rules_;
  Steps steps_;
  Call encode_;
  Span<int64_t> start_;  // an encoder-decoder's first tokens
  size_t context_, longest_source_;
  int64_t prompt_vocabulary_;
  bool can_cut_;
  std::vector<Sequence> sequences_;
  std::vector<uint8_t> marks_;
};

}  // namespace ait
