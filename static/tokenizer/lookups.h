// Lookups by character, by text and by pair. aitbuild/frontend/tokenizer/lookups.py makes them.
#pragma once

#include <string.h>

#include "tasks/tables.h"
#include "tokenizer/utf8.h"

namespace ait {

template <class T>
class CharacterTable {
 public:
  explicit CharacterTable(const Tables& tables) : blocks_(tables.array<uint16_t>("blocks").data), values_(tables.array<T>("values").data) {}

  T operator[](uint32_t code) const { return values_[blocks_[code / kBlock] * kBlock + code % kBlock]; }

 private:
  static constexpr uint32_t kBlock = 128;
  const uint16_t* blocks_;
  const T* values_;
};

class CharacterSet : public CharacterTable<uint8_t> {
 public:
  using CharacterTable::CharacterTable;

  size_t end_of_run(Text text, size_t position) const {
    for (size_t next = position; next < text.size() && (*this)[next_character(text, &next)];) position = next;
    return position;
  }

  size_t start_of_run(Text text, size_t position, size_t least = 0) const {
    while (position > least && (*this)[character_at(text, start_of_previous(text, position))]) position = start_of_previous(text, position);
    return position;
  }
};

class Trie {
 public:
  static constexpr int32_t kRoot = 0, kNowhere = -1;

  explicit Trie(const Tables& tables)
      : children_(tables.array<uint32_t>("children").data), labels_(tables.text("labels").data()), ids_(tables.array<int32_t>("ids").data) {
    for (int byte = 0; byte < 256; ++byte) from_root_[byte] = search(kRoot, char(byte));
  }

  bool is_empty() const { return children_[0] == children_[1]; }
  int32_t child(int32_t node, char byte) const { return node == kRoot ? from_root_[uint8_t(byte)] : search(node, byte); }
  int32_t id(int32_t node) const { return node == kNowhere ? -1 : ids_[node]; }

  int32_t walk(int32_t node, Text text) const {
    for (size_t i = 0; i < text.size() && node != kNowhere; ++i) node = child(node, text[i]);
    return node;
  }

  // Visits the id and the end of each entry that the text has from `position` on, the shortest first.
  template <class Visit>
  void for_each_prefix(int32_t node, Text text, size_t position, const Visit& visit) const {
    while (node != kNowhere && position < text.size()) {
      if (const int32_t found = id(node = child(node, text[position++])); found >= 0) visit(found, position);
    }
  }

 private:
  int32_t search(int32_t node, char byte) const {
    const void* found = memchr(labels_ + children_[node], byte, children_[node + 1] - children_[node]);
    return found ? int32_t(static_cast<const char*>(found) - labels_) : kNowhere;
  }

  const uint32_t* children_;
  const char* labels_;
  const int32_t* ids_;
  int32_t from_root_[256];
};

struct Pair {
  uint32_t left, right, rank, result;
};

inline const Pair* find_pair(Span<Pair> table, uint32_t left, uint32_t right) {
  size_t place = ((uint64_t(left) << 32 | right) * 0x9E3779B97F4A7C15 >> 32) * table.size >> 32;
  for (; table[place].left != UINT32_MAX; place = place + 1 == table.size ? 0 : place + 1) {
    if (table[place].left == left && table[place].right == right) return &table[place];
  }
  return nullptr;
}

}  // namespace ait
