// Finds a literal text, or a regular expression by its automaton: see aitbuild/frontend/tokenizer/automata.py.
#pragma once

#include "tokenizer/lookups.h"

namespace ait {

class Pattern {
 public:
  // With no match, both are where the search ended.
  struct Match {
    size_t begin, end;
  };

  explicit Pattern(const Tables& tables)
      : literal_(tables.text("text")), classes_(tables["classes"]), class_count_(tables.number("class_count")),
        transitions_(tables.array<uint16_t>("transitions").data) {}

  // If more text may follow, the search ends where that could change the answer.
  Match find(Text text, size_t from, bool may_go_on = false) const {
    if (!transitions_) return find_literal(text, from, may_go_on);
    for (; from < text.size(); from += character_size(text[from])) {
      size_t end = from, position = from, state = 1;
      while (state && position < text.size()) {
        const size_t before = position, entry = transitions_[state * (class_count_ + 1) + classes_[next_character(text, &position)]];
        if (entry % 2) end = before;
        state = entry / 2;
      }
      if (state && may_go_on) break;
      if (transitions_[state * (class_count_ + 1) + class_count_] % 2) end = position;
      if (end > from) return {from, end};
    }
    return {from, from};
  }

  // Returns how much of the text is done.
  size_t replace(Text text, Text replacement, std::string* to, bool may_go_on = false) const {
    for (size_t done = 0;;) {
      const Match match = find(text, done, may_go_on);
      *to += text.substr(done, match.begin - done);
      if (match.begin == match.end) return match.begin;
      *to += replacement;
      done = match.end;
    }
  }

 private:
  Match find_literal(Text text, size_t from, bool may_go_on) const {
    // It looks for the last byte, since many literals begin with a space, which is common.
    const size_t size = literal_.size();
    for (size_t last = from + size - 1; size && (last = text.find(literal_.back(), last)) != Text::npos; ++last) {
      if (text.substr(last + 1 - size, size) == literal_) return {last + 1 - size, last + 1};
    }
    if (!may_go_on) return {text.size(), text.size()};
    while (!starts_with(literal_, text.substr(from))) ++from;
    return {from, from};
  }

  Text literal_;
  CharacterTable<uint8_t> classes_;
  size_t class_count_;
  const uint16_t* transitions_;  // twice the next state, plus 1 if a match ends before the character
};

}  // namespace ait
