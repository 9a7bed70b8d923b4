// The steps that turn a text into another, of which normalisers are made.
#pragma once

#include <algorithm>
#include <functional>

#include "tokenizer/patterns.h"

namespace ait {

using Rewrite = std::function<void(Text text, std::string* to)>;

inline Rewrite map_characters(const Tables& tables) {
  return [entries = CharacterTable<uint32_t>(tables["entries"]), texts = tables.text("texts")](Text text, std::string* to) {
    size_t done = 0;
    for (size_t position = 0; position < text.size();) {
      const size_t begin = position;
      if (const uint32_t entry = entries[next_character(text, &position)]) {
        to->append(text, done, begin - done).append(texts, entry / 256, entry % 256 - 1);
        done = position;
      }
    }
    *to += text.substr(done);
  };
}

// Joins each mark to the last character of class 0, unless a mark of its own class or a later one lies between.
inline void compose(const CharacterTable<uint8_t>& classes, Span<Pair> compositions, std::vector<uint32_t>* codes) {
  size_t kept = 0, base = SIZE_MAX;
  for (const uint32_t code : *codes) {
    const bool is_free = base != SIZE_MAX && (base + 1 == kept || classes[(*codes)[kept - 1]] < classes[code]);
    if (const Pair* pair = is_free && code >= 0x80 ? find_pair(compositions, (*codes)[base], code) : nullptr) {
      (*codes)[base] = pair->result;
      continue;
    }
    if (!classes[code]) base = kept;
    (*codes)[kept++] = code;
  }
  codes->resize(kept);
}

// The part of Unicode's normal forms that follows decomposing.
inline Rewrite order_marks(const Tables& tables) {
  return [classes = CharacterTable<uint8_t>(tables["classes"]), compositions = tables.array<Pair>("compositions")](Text text, std::string* to) {
    if (std::all_of(text.begin(), text.end(), [](uint8_t byte) { return byte < 0x80; })) return void(*to += text);
    std::vector<uint32_t> codes;
    for (size_t position = 0; position < text.size();) codes.push_back(next_character(text, &position));
    for (auto run = codes.begin(); run != codes.end();) {
      const auto end = std::find_if(run, codes.end(), [&](uint32_t code) { return !classes[code]; });
      if (end - run > 1) std::stable_sort(run, end, [&](uint32_t a, uint32_t b) { return classes[a] < classes[b]; });
      run = end == run ? end + 1 : end;
    }
    if (compositions.size) compose(classes, compositions, &codes);
    for (const uint32_t code : codes) append_character(code, to);
  };
}

// SentencePiece's rules, as `tokenizers` applies them: to a short grapheme cluster as a whole, or else to each character.
class PrecompiledRules {
 public:
  explicit PrecompiledRules(const Tables& tables)
      : units_(tables.array<uint32_t>("trie")), texts_(tables.text("texts")), clusters_(tables["clusters"]) {}

  void operator()(Text text, std::string* to) const {
    constexpr size_t kLongestCluster = 5;
    for (size_t position = 0; position < text.size();) {
      const size_t end = clusters_.find(text, position).end;
      if (end - position <= kLongestCluster && apply(text.substr(position, end - position), to)) position = end;
      while (position < end) {
        const Text character = text.substr(position, character_size(text[position]));
        if (!apply(character, to)) *to += character;
        position += character.size();
      }
    }
  }

 private:
  // The shortest rule that the text starts with replaces all of it.
  bool apply(Text text, std::string* to) const {
    const auto unit_at = [&](size_t node) { return node < units_.size ? units_[node] : 0; };
    const auto offset = [](uint32_t unit) { return unit >> 10 << ((unit & 1 << 9) >> 6); };
    size_t node = offset(unit_at(0));
    for (const uint8_t byte : text) {
      const uint32_t unit = unit_at(node ^= byte);
      if (!byte || (unit & 0x800000FF) != byte) break;
      node ^= offset(unit);
      if (unit >> 8 & 1) {
        const Text rest = texts_.substr(std::min<size_t>(unit_at(node) & 0x7FFFFFFF, texts_.size()));
        append_lossily(rest.substr(0, rest.find('\0')), true, to);
        return true;
      }
    }
    return false;
  }

  Span<uint32_t> units_;
  Text texts_;
  Pattern clusters_;
};

inline Rewrite rewrite_of(const Tables& tables) {
  const Text kind = tables.text("kind"), own = tables.text("text");
  if (kind == "map") return map_characters(tables);
  if (kind == "order") return order_marks(tables);
  if (kind == "precompiled") return PrecompiledRules(tables);
  if (kind == "replace") return [own, pattern = Pattern(tables["pattern"])](Text text, std::string* to) { pattern.replace(text, own, to); };
  if (kind == "prepend") {
    return [own, even_if_there = tables.number("even_if_there")](Text text, std::string* to) {
      if (!text.empty() && (even_if_there || !starts_with(text, own))) *to += own;
      *to += text;
    };
  }
  if (kind == "strip") {
    return [spaces = CharacterSet(tables["spaces"]), left = tables.number("left"), right = tables.number("right")](Text text, std::string* to) {
      const size_t begin = left ? spaces.end_of_run(text, 0) : 0, end = right ? spaces.start_of_run(text, text.size(), begin) : text.size();
      *to += text.substr(begin, end - begin);
    };
  }
  return [letters = tables.array<uint16_t>("letters")](Text text, std::string* to) {
    for (const uint8_t byte : text) append_character(letters[byte], to);
  };
}

}  // namespace ait
