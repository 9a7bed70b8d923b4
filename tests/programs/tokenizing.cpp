// The tokenizer's runtime over any tables, so that a test needs no library for each.
#include "tokenizer/chat.h"

namespace {

std::optional<ait::Tokenizer> tokenizer;
std::optional<ait::ChatFormat> chat;
ait::Ids ids, types;
std::string text;

}  // namespace

extern "C" {

void open_tables(const char* image) { tokenizer.emplace(ait::Tables(image)), chat.emplace(ait::Tables(image)); }
const int64_t* last_ids() { return ids.data(); }
const int64_t* last_types() { return types.data(); }
const char* last_text() { return text.data(); }

size_t encode(const char* first, size_t first_size, const char* second, size_t second_size) {
  const ait::Ids pair = tokenizer->encode({second, second_size});
  types.clear();
  return (ids = tokenizer->framed(tokenizer->encode({first, first_size}), second_size ? &pair : nullptr, &types)).size();
}

// A refusal is the negated size of its message.
int64_t encode_messages(const char* const* parts, size_t count) {
  std::vector<ait_message> messages;
  for (size_t i = 0; i < count; ++i) messages.push_back({parts[2 * i], ait_text_of(parts[2 * i + 1])});
  try {
    return (ids = chat->encode(*tokenizer, {messages.data(), count})).size();
  } catch (const ait::Failure& failure) {
    return -int64_t((text = failure.message).size());
  }
}

// `last_ids` then has the text's size after each token.
size_t decode(const int64_t* given, size_t count) {
  ait::Decoder decoder(tokenizer->spelling());
  ids.clear();
  for (size_t i = 0; i < count; ++i) decoder.add(given[i]), ids.push_back(decoder.text().size());
  decoder.finish();
  ait::Decoder at_once(tokenizer->spelling(), /*streams=*/false);
  for (size_t i = 0; i < count; ++i) at_once.add(given[i]);
  at_once.finish();
  if (at_once.text() != decoder.text()) return (text = "streaming gives another text").size();
  return (text = decoder.text()).size();
}

}
