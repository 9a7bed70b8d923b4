// What a checkpoint's generation_config.json asks of each new token, as transformers applies it.
#pragma once

#include "tasks/steps.h"

namespace ait {

class Rules {
 public:
  explicit Rules(const Tables& tables)
      : ends_(tables.array<int64_t>("ends")), suppressed_(tables.array<int64_t>("suppressed")),
        suppressed_first_(tables.array<int64_t>("suppressed_first")), forced_first_(tables.array<int64_t>("forced_first")),
        forced_last_(tables.array<int64_t>("forced_last")), penalises_(tables.number("penalises")), least_length_(tables.number("least_length")),
        least_new_(tables.number("least_new")), ngram_(tables.number("ngram")), source_ngram_(tables.number("source_ngram")) {
    for (int64_t i = 0; i < tables.number("bad_words"); ++i) bad_words_.push_back(tables["bad_words"].array<int64_t>(decimal(i)));
  }

  bool is_end(int64_t token) const { return std::count(ends_.begin(), ends_.end(), token); }

  // `tokens` are the decoder's so far, of which the last `made` are new.
  int64_t overruled(int64_t chosen, const Ids& tokens, size_t made, size_t most) const {
    if (forced_last_.size && made + 1 == most) return forced_last_[0];
    return forced_first_.size && tokens.size() == 1 ? forced_first_[0] : chosen;
  }

  void mark(const Ids& tokens, size_t made, const Ids& source, uint8_t* marks) const {
    const auto ban = [&](Span<int64_t> banned) {
      for (const int64_t token : banned) marks[token] = kBanned;
    };
    for (size_t i = 0; penalises_ && i < tokens.size(); ++i) marks[tokens[i]] = kPenalised;
    ban_repeats(tokens, tokens, ngram_, marks), ban_repeats(tokens, source, source_ngram_, marks);
    for (const Span<int64_t>& word : bad_words_) {
      if (word.size <= tokens.size() && ends_with(tokens, word.data, word.size - 1)) marks[word[word.size - 1]] = kBanned;
    }
    if (tokens.size() < least_length_ || made < least_new_) ban(ends_);
    ban(suppressed_);
    const bool began_with_forced = forced_first_.size && tokens.size() - made == 1;
    if (made == (began_with_forced ? 1 : 0)) ban(suppressed_first_);
  }

 private:
  static bool ends_with(const Ids& tokens, const int64_t* ending, size_t count) {
    return count <= tokens.size() && std::equal(ending, ending + count, tokens.end() - count);
  }

  // Bans each token that would complete a run of `size` that `earlier` has.
  static void ban_repeats(const Ids& tokens, const Ids& earlier, size_t size, uint8_t* marks) {
    for (size_t first = 0; size && first + size <= earlier.size(); ++first) {
      if (ends_with(tokens, &earlier[first], size - 1)) marks[earlier[first + size - 1]] = kBanned;
    }
  }

  Span<int64_t> ends_, suppressed_, suppressed_first_, forced_first_, forced_last_;
  bool penalises_;
  size_t least_length_, least_new_, ngram_, source_ngram_;
  std::vector<Span<int64_t>> bad_words_;
};

}  // namespace ait
