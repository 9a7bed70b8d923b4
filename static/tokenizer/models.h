// Turns one word into ids: by BPE, WordPiece or Unigram.
#pragma once

#include <algorithm>
#include <functional>

#include "tokenizer/lookups.h"

namespace ait {

using Ids = std::vector<int64_t>;

enum TokenFlag : uint8_t { kIsSpecial = 1, kStripsLeft = 2, kStripsRight = 4, kIsWholeWord = 8, kIsSkipped = 16 };

struct Vocabulary {
  explicit Vocabulary(const Tables& tables)
      : kind(tables.text("kind")), words(tables["words"]), unknown(tables.number("unknown")), bytes(tables.array<int32_t>("bytes")),
        after_prefix(words.walk(Trie::kRoot, tables.text("prefix"))), prefix(tables.text("prefix")), suffix(tables.text("suffix")),
        merges(tables.array<Pair>("merges")), fuses_unknown(tables.number("fuses_unknown")), tries_whole_word(tables.number("tries_whole_word")),
        longest_word(tables.number("longest_word")), scores(tables.array<double>("scores")), unknown_score(tables.real("unknown_score")) {}

  Text kind;
  Trie words;
  int32_t unknown;
  Span<int32_t> bytes;  // the id that stands for each, or -1
  int32_t after_prefix;
  Text prefix, suffix;  // of a token that goes on a word; of one that ends it
  Span<Pair> merges;
  bool fuses_unknown, tries_whole_word;
  size_t longest_word;
  Span<double> scores;
  double unknown_score;
};

// It keeps its working memory from word to word.
class WordEncoder {
 public:
  // With `flags`, no special token is given, though the vocabulary may spell one.
  WordEncoder(const Vocabulary& vocabulary, const uint8_t* flags, Ids* ids)
      : vocabulary_(vocabulary), words_(vocabulary.words), flags_(flags), ids_(*ids),
        add_(vocabulary.kind == "BPE" ? &WordEncoder::add_merged : vocabulary.kind == "Unigram" ? &WordEncoder::add_likeliest : &WordEncoder::add_longest) {}

  void add(Text word) { (this->*add_)(word); }

 private:
  struct Symbol {
    int32_t id;  // or -1, once it has been merged into the one before it
    uint32_t previous, next;
  };

  struct Path {
    double score;
    size_t start;
    int32_t id;
  };

  bool is_allowed(int32_t id) const { return id >= 0 && !(flags_ && flags_[id] & kIsSpecial); }

  bool has_bytes(Text text) const {
    return std::all_of(text.begin(), text.end(), [&](uint8_t byte) { return vocabulary_.bytes[byte] >= 0; });
  }

  void add_longest(Text word) {
    const size_t before = ids_.size();
    bool is_known = size_t(std::count_if(word.begin(), word.end(), std::not_fn(is_continuation))) <= vocabulary_.longest_word;
    for (size_t position = 0, end = 0; is_known && position < word.size(); position = end) {
      int32_t longest = -1;
      words_.for_each_prefix(position ? vocabulary_.after_prefix : Trie::kRoot, word, position, [&](int32_t id, size_t reached) {
        if (is_allowed(id)) longest = id, end = reached;
      });
      ids_.push_back(longest);
      is_known = longest >= 0;
    }
    if (is_known) return;
    ids_.resize(before);
    ids_.push_back(vocabulary_.unknown);
  }

  void add_likeliest(Text word) {
    paths_.assign(word.size() + 1, {0, 0, -1});
    for (size_t position = 0, next; position < word.size(); position = next) {
      const auto offer = [&](int32_t id, size_t end, double own) {
        const double score = own + paths_[position].score;
        if (paths_[end].id < 0 || score > paths_[end].score) paths_[end] = {score, position, id};
      };
      next = position + character_size(word[position]);
      bool is_known = false;
      words_.for_each_prefix(Trie::kRoot, word, position, [&](int32_t id, size_t end) {
        if (is_allowed(id)) offer(id, end, vocabulary_.scores[id]), is_known |= end == next;
      });
      if (!is_known) offer(vocabulary_.unknown, next, vocabulary_.unknown_score);
    }
    const size_t before = ids_.size();
    for (size_t end = word.size(), start; end; end = start) {
      start = paths_[end].start;
      if (paths_[end].id != vocabulary_.unknown) {
        ids_.push_back(paths_[end].id);
        continue;
      }
      while (start && paths_[start].id == vocabulary_.unknown) start = paths_[start].start;
      const Text run = word.substr(start, end - start);
      if (const int32_t id = words_.id(words_.walk(Trie::kRoot, run)); is_allowed(id)) ids_.push_back(id);
      else if (!has_bytes(run)) ids_.push_back(vocabulary_.unknown);
      else std::for_each(run.rbegin(), run.rend(), [&](uint8_t byte) { ids_.push_back(vocabulary_.bytes[byte]); });
    }
    std::reverse(ids_.begin() + before, ids_.end());
  }

  void add_symbol(int32_t id) { symbols_.push_back({id, uint32_t(symbols_.size() - 1), uint32_t(symbols_.size() + 1)}); }

  void spell(Text word) {
    symbols_.clear();
    bool owes_unknown = false;
    for (size_t position = 0, end; position < word.size(); position = end) {
      end = position + character_size(word[position]);
      const Text character = word.substr(position, end - position), suffix = end == word.size() ? vocabulary_.suffix : Text();
      const int32_t id = words_.id(words_.walk(words_.walk(position ? vocabulary_.after_prefix : Trie::kRoot, character), suffix));
      if (is_allowed(id)) {
        if (owes_unknown) add_symbol(vocabulary_.unknown);
        add_symbol(id), owes_unknown = false;
      } else if (const std::string whole = std::string(position ? vocabulary_.prefix : Text()).append(character).append(suffix); has_bytes(whole)) {
        for (const uint8_t byte : whole) add_symbol(vocabulary_.bytes[byte]);
      } else if (vocabulary_.unknown >= 0) {
        if (owes_unknown && !vocabulary_.fuses_unknown) add_symbol(vocabulary_.unknown);
        owes_unknown = true;
      }
    }
    if (owes_unknown) add_symbol(vocabulary_.unknown);
  }

  const Pair* merge_at(size_t place) const {
    if (place >= symbols_.size() || symbols_[place].id < 0 || symbols_[place].next >= symbols_.size()) return nullptr;
    const Pair* pair = find_pair(vocabulary_.merges, symbols_[place].id, symbols_[symbols_[place].next].id);
    return pair && is_allowed(pair->result) ? pair : nullptr;
  }

  // A heap has the merges that were possible at some time, by rank and then by place.
  void add_merged(Text word) {
    if (vocabulary_.tries_whole_word) {
      if (const int32_t id = words_.id(words_.walk(Trie::kRoot, word)); is_allowed(id)) return ids_.push_back(id);
    }
    spell(word);
    const auto offer = [&](size_t place) {
      if (const Pair* pair = merge_at(place)) {
        heap_.push_back(uint64_t(pair->rank) << 32 | place);
        std::push_heap(heap_.begin(), heap_.end(), std::greater<>());
      }
    };
    for (size_t place = 0; place < symbols_.size(); ++place) offer(place);
    while (!heap_.empty()) {
      std::pop_heap(heap_.begin(), heap_.end(), std::greater<>());
      const uint32_t rank = heap_.back() >> 32, place = uint32_t(heap_.back());
      heap_.pop_back();
      const Pair* pair = merge_at(place);
      if (!pair || pair->rank != rank) continue;
      Symbol &left = symbols_[place], &right = symbols_[left.next];
      left.id = pair->result, left.next = right.next, right.id = -1;
      if (left.next < symbols_.size()) symbols_[left.next].previous = place;
      offer(left.previous), offer(place);
    }
    for (size_t place = 0; place < symbols_.size(); place = symbols_[place].next) ids_.push_back(symbols_[place].id);
  }

  const Vocabulary& vocabulary_;
  const Trie& words_;
  const uint8_t* flags_;
  Ids& ids_;
  void (WordEncoder::*add_)(Text);
  std::vector<Symbol> symbols_;
  std::vector<uint64_t> heap_;
  std::vector<Path> paths_;
};

}  // namespace ait
