// Messages to ids, by a chat template that aitbuild/frontend/tokenizer/chat.py has reduced.
#pragma once

#include <locale.h>
#include <time.h>

#include "tokenizer/tokenizer.h"

namespace ait {

class ChatFormat {
 public:
  explicit ChatFormat(const Tables& tables)
      : joints_(tables["chat"].list<Joint>("joints")), roles_(tables["chat"].list<Role>("roles")), why_none_(tables.text("why_no_chat")) {}

  // It ends with the start of the assistant's answer. A message's content never gives a special token.
  Ids encode(const Tokenizer& tokenizer, Span<ait_message> messages) const {
    if (joints_.empty()) throw Failure{AIT_BAD_OPTION, "give text or ids in place of messages, since " + std::string(why_none_)};
    std::string text;
    std::vector<Range> contents;
    Text before;
    for (size_t number = 0; number < messages.size; ++number) {
      const std::string name = "message " + decimal(number);
      const Role& role = role_named(required(messages[number].role, "role"), name);
      append_joint(before, role.name, name, &text);
      const Text content = role.treated(require_utf8(messages[number].content, name), name);
      contents.push_back({text.size(), text.size() + content.size()});
      text += content;
      before = role.name;
    }
    append_joint(before, "", "the last message", &text);
    return tokenizer.encode(text, contents);
  }

 private:
  // A role is empty at the start and at the end.
  struct Joint {
    explicit Joint(const Tables& tables) : before(tables.text("before")), after(tables.text("after")), text(tables.text("text")) {}
    Text before, after, text;
  };

  struct Role {
    explicit Role(const Tables& tables)
        : name(tables.text("name")), cut(tables.text("cut")), trims(tables.number("trims")), refuses_empty(tables.number("refuses_empty")) {
      for (int64_t i = 0; i < tables.number("refused"); ++i) refused.push_back(tables["refused"].text(decimal(i)));
    }

    Text treated(Text content, const std::string& message) const {
      const auto refusal = [&](const std::string& what) {
        return Failure{AIT_BAD_TEXT, message + " " + what + ", which the chat template treats in a way that the library cannot match"};
      };
      for (const Text& text : refused) {
        if (content.find(text) != Text::npos) throw refusal("has " + in_quotes(text));
      }
      if (const size_t found = cut.empty() ? Text::npos : content.rfind(cut); found != Text::npos)
        content.remove_prefix(std::min(content.find_first_not_of('\n', found + cut.size()), content.size()));
      if (refuses_empty && trimmed(content).empty()) throw refusal("is empty");
      return trims ? trimmed(content) : content;
    }

    Text name, cut;
    bool trims, refuses_empty;
    std::vector<Text> refused;
  };

  // As Python's str.strip.
  static Text trimmed(Text text) {
    const auto is_space = [](uint32_t code) {
      constexpr std::u32string_view kOthers = U"\x85\xA0\u1680\u2028\u2029\u202F\u205F\u3000";
      return (code >= 9 && code <= 13) || (code >= 28 && code <= 32) || (code >= 0x2000 && code <= 0x200A) || kOthers.find(code) != kOthers.npos;
    };
    while (!text.empty() && is_space(character_at(text, 0))) text.remove_prefix(character_size(text[0]));
    while (!text.empty() && is_space(character_at(text, start_of_previous(text, text.size())))) text = text.substr(0, start_of_previous(text, text.size()));
    return text;
  }

  static std::string today(const std::string& format) {
    const locale_t plain = newlocale(LC_ALL_MASK, "C", nullptr);
    if (!plain) throw std::bad_alloc();
    const time_t now = time(nullptr);
    tm parts = {};
    char text[256];
    const size_t size = strftime_l(text, sizeof text, format.c_str(), localtime_r(&now, &parts), plain);
    freelocale(plain);
    return {text, size};
  }

  const Role& role_named(Text name, const std::string& message) const {
    for (const Role& role : roles_) {
      if (role.name == name) return role;
    }
    throw Failure{AIT_BAD_OPTION, message + " has the role " + in_quotes(name) + "; expected system, user or assistant"};
  }

  // In a joint, a date's format stands between two zero bytes.
  void append_joint(Text before, Text after, const std::string& message, std::string* to) const {
    const auto joint = std::find_if(joints_.begin(), joints_.end(), [&](const Joint& x) { return x.before == before && x.after == after; });
    if (joint == joints_.end()) {
      const std::string place = after.empty() ? "last" : before.empty() ? "first" : "after " + in_quotes(before);
      throw Failure{AIT_BAD_OPTION, message + ": with this chat template the role " + in_quotes(after.empty() ? before : after) + " cannot come " + place};
    }
    bool is_date = false;
    for (size_t begin = 0, end; begin <= joint->text.size(); begin = end + 1, is_date = !is_date) {
      end = std::min(joint->text.find('\0', begin), joint->text.size());
      const std::string part(joint->text.substr(begin, end - begin));
      *to += is_date ? today(part) : part;
    }
  }

  std::vector<Joint> joints_;
  std::vector<Role> roles_;
  Text why_none_;
};

}  // namespace ait
