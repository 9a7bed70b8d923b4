// UTF-8. All but `prefix_at`, `require_utf8` and `append_lossily` take text that is known to be valid.
#pragma once

#include <stdint.h>

#include "tasks/failure.h"

namespace ait {

using Text = std::string_view;

constexpr Text kReplacement = "\xEF\xBF\xBD";

inline bool is_continuation(char byte) { return (byte & 0xC0) == 0x80; }
inline size_t character_size(uint8_t lead) { return lead < 0x80 ? 1 : lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4; }
inline bool starts_with(Text text, Text start) { return text.substr(0, start.size()) == start; }

// The character at `*position`, which moves past it.
inline uint32_t next_character(Text text, size_t* position) {
  const uint8_t lead = text[(*position)++];
  if (lead < 0x80) return lead;
  const size_t size = character_size(lead);
  uint32_t code = lead & 0x7F >> size;
  for (size_t i = 1; i < size; ++i) code = code << 6 | (text[(*position)++] & 0x3F);
  return code;
}

inline uint32_t character_at(Text text, size_t position) { return next_character(text, &position); }

inline size_t start_of_previous(Text text, size_t position) {
  while (is_continuation(text[--position])) {}
  return position;
}

inline void append_character(uint32_t code, std::string* to) {
  const int extra = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  *to += char(extra ? 0xFF80 >> extra | code >> 6 * extra : code);
  for (int i = extra - 1; i >= 0; --i) *to += char(0x80 | (code >> 6 * i & 0x3F));
}

// The longest run of bytes that could begin a character, or else one byte.
struct Prefix {
  size_t size;
  bool is_whole, may_go_on;
};

inline Prefix prefix_at(Text bytes, size_t position) {
  const uint8_t lead = bytes[position];
  if (lead < 0xC2 || lead > 0xF4) return {1, lead < 0x80, false};
  // The second byte's range excludes overlong forms, surrogates and what lies past U+10FFFF.
  uint8_t least = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80, most = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  for (size_t size = 1; size < character_size(lead); ++size, least = 0x80, most = 0xBF) {
    if (position + size == bytes.size()) return {size, false, true};
    if (uint8_t(bytes[position + size]) < least || uint8_t(bytes[position + size]) > most) return {size, false, false};
  }
  return {character_size(lead), true, false};
}

inline size_t valid_size(Text bytes) {
  size_t position = 0;
  for (Prefix prefix; position < bytes.size() && (prefix = prefix_at(bytes, position)).is_whole;) position += prefix.size;
  return position;
}

inline Text require_utf8(ait_text given, const std::string& name) {
  const Text text = given.size ? Text(required(given.data, name.c_str()), given.size) : Text();
  const size_t valid = valid_size(text);
  if (valid < text.size()) throw Failure{AIT_BAD_TEXT, name + " is not UTF-8, at byte " + decimal(valid)};
  return text;
}

// Replaces what is invalid. If more bytes may follow, it stops before an unfinished character. Returns where it stopped.
inline size_t append_lossily(Text bytes, bool is_last, std::string* to) {
  size_t position = 0;
  while (position < bytes.size()) {
    const Prefix prefix = prefix_at(bytes, position);
    if (prefix.may_go_on && !is_last) break;
    *to += prefix.is_whole ? bytes.substr(position, prefix.size) : kReplacement;
    position += prefix.size;
  }
  return position;
}

}  // namespace ait
