// As much of JSON as safetensors files and meta.json need.
#pragma once

#include <stdint.h>
#include <stdio.h>

#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace runner {

struct Json {
  enum Kind { kWord, kText, kList, kObject } kind = kWord;  // a word is a number, true, false or null
  std::string text;
  std::string key;  // where it is a member of an object
  std::vector<Json> items;

  const Json& member(std::string_view name, Kind wanted) const {
    for (const Json& item : items) {
      if (kind == kObject && item.key == name && item.kind == wanted) return item;
    }
    throw std::runtime_error("'" + key + "' has no proper '" + std::string(name) + "'");
  }

  int64_t count() const {
    const bool is_count = kind == kWord && text.size() <= 18 && text.find_first_not_of("0123456789") == text.npos;
    if (!is_count) throw std::runtime_error("a size is not a whole number");
    return std::stoll(text);
  }
};

class JsonReader {
 public:
  static Json read(std::string_view text) {
    JsonReader reader(text);
    Json value = reader.value(0);
    reader.require(!reader.skip_blanks());
    return value;
  }

 private:
  explicit JsonReader(std::string_view text) : rest_(text) {}

  static void require(bool holds) {
    if (!holds) throw std::runtime_error("it is not valid JSON");
  }

  bool skip_blanks() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    return !rest_.empty();
  }

  char next() {
    require(!rest_.empty());
    const char first = rest_[0];
    rest_.remove_prefix(1);
    return first;
  }

  bool take(char wanted) { return skip_blanks() && rest_[0] == wanted && next(); }

  Json value(int depth) {
    require(depth < 200 && ++values_ < 4'000'000);
    Json result;
    if (take('"')) {
      result.kind = Json::kText, result.text = text();
    } else if (const char end = take('[') ? ']' : take('{') ? '}' : 0) {
      result.kind = end == ']' ? Json::kList : Json::kObject;
      while (!take(end)) {
        require(result.items.empty() || take(','));
        std::string key;
        if (result.kind == Json::kObject) require(take('"')), key = text(), require(take(':'));
        result.items.push_back(value(depth + 1));
        result.items.back().key = std::move(key);
      }
    } else {
      result.text = rest_.substr(0, rest_.find_first_not_of("+-.0123456789Eaeflnrstu"));
      require(!result.text.empty());
      rest_.remove_prefix(result.text.size());
    }
    return result;
  }

  // After its opening quote.
  std::string text() {
    constexpr std::string_view kEscapes = "\"\\/bfnrt", kMeanings = "\"\\/\b\f\n\r\t";
    std::string result;
    for (char letter; (letter = next()) != '"';) {
      if (letter != '\\') {
        result += letter;
      } else if ((letter = next()) != 'u') {
        require(kEscapes.find(letter) != kEscapes.npos);
        result += kMeanings[kEscapes.find(letter)];
      } else {
        uint32_t code = hexadecimal();
        if (code >> 10 == 0xD800 >> 10) {
          require(next() == '\\' && next() == 'u');
          code = 0x10000 + ((code & 0x3FF) << 10 | (hexadecimal() & 0x3FF));
        }
        const int extra = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);  // bytes of UTF-8
        result += char(extra ? 0xFF80 >> extra | code >> 6 * extra : code);
        for (int i = extra - 1; i >= 0; --i) result += char(0x80 | (code >> 6 * i & 0x3F));
      }
    }
    return result;
  }

  uint32_t hexadecimal() {
    uint32_t code = 0;
    for (int i = 0; i < 4; ++i) {
      const size_t digit = std::string_view("0123456789abcdefABCDEF").find(next());
      require(digit != std::string_view::npos);
      code = code * 16 + (digit < 16 ? digit : digit - 6);
    }
    return code;
  }

  std::string_view rest_;
  int values_ = 0;
};

inline std::string quoted(std::string_view text) {
  std::string result = "\"";
  for (const unsigned char letter : text) {
    char escape[8];
    snprintf(escape, sizeof escape, letter < 32 || letter == '"' || letter == '\\' ? "\\u%04x" : "%c", letter);
    result += escape;
  }
  return result + '"';
}

}  // namespace runner
