// One step of a pre-tokenizer: it rewrites a piece of text, or splits it into smaller ones.
#pragma once

#include "tokenizer/rewrites.h"

namespace ait {

class SplitterStep {
 public:
  explicit SplitterStep(const Tables& tables)
      : rewrite_(tables.text("kind") == "split" ? nullptr : rewrite_of(tables)), is_only_at_start_(tables.number("only_at_start")),
        pattern_(tables["pattern"]), inverts_(tables.number("inverts")), behaviour_(behaviour_of(tables.text("behaviour"))) {}

  // Gives `take` each piece that is not empty, and whether that begins the whole text.
  template <class Take>
  void apply(Text text, bool is_at_start, std::string* buffer, const Take& take) const {
    if (!rewrite_) return split(text, [&](size_t begin, size_t end) { take(text.substr(begin, end - begin), is_at_start && !begin); });
    if (is_only_at_start_ && !is_at_start) return take(text, false);
    buffer->clear();
    rewrite_(text, buffer);
    take(*buffer, is_at_start);
  }

 private:
  enum Behaviour { kRemoved, kIsolated, kContiguous, kMergedWithPrevious, kMergedWithNext };

  static Behaviour behaviour_of(Text name) {
    if (name == "Removed") return kRemoved;
    if (name == "Isolated") return kIsolated;
    if (name == "Contiguous") return kContiguous;
    return name == "MergedWithNext" ? kMergedWithNext : kMergedWithPrevious;
  }

  // Whether a stretch of the text joins the one before it. Each is a match, or lies between matches.
  bool joins(bool was_match, bool is_match) const {
    if (behaviour_ == kContiguous) return was_match == is_match;
    if (behaviour_ == kMergedWithPrevious) return is_match && !was_match;
    return behaviour_ == kMergedWithNext && was_match && !is_match;
  }

  template <class Take>
  void split(Text text, const Take& take) const {
    size_t begin = 0, end = 0;
    bool was_match = false;
    const auto flush = [&] {
      if (begin < end && !(behaviour_ == kRemoved && was_match)) take(begin, end);
      begin = end;
    };
    const auto add = [&](size_t stretch_end, bool is_match) {
      if (stretch_end == end) return;
      if (!joins(was_match, is_match)) flush();
      end = stretch_end, was_match = is_match;
    };
    while (end < text.size()) {
      const Pattern::Match match = pattern_.find(text, end);
      add(match.begin, inverts_), add(match.end, !inverts_);
    }
    flush();
  }

  Rewrite rewrite_;
  bool is_only_at_start_;
  Pattern pattern_;
  bool inverts_;
  Behaviour behaviour_;
};

}  // namespace ait
