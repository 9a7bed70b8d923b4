// The first byte chooses among the tables in the files 0, 1 and so on. The rest is a text, a message, and ids.
#include <fstream>
#include <iterator>
#include <list>

#include "tokenizer/chat.h"

struct Loaded {
  explicit Loaded(std::istream& file) : image(std::istreambuf_iterator<char>(file), {}) {}
  const std::string image;
  const ait::Tokenizer tokenizer{ait::Tables(image.data())};
  const ait::ChatFormat chat{ait::Tables(image.data())};
};

static void decode(const ait::Tokenizer& tokenizer, const ait::Ids& ids) {
  ait::Decoder decoder(tokenizer.spelling());
  for (const int64_t id : ids) {
    const size_t before = decoder.text().size();
    decoder.add(id);
    if (ait::valid_size(ait::Text(decoder.text()).substr(before)) != decoder.text().size() - before) abort();
  }
  decoder.finish();
  if (ait::valid_size(decoder.text()) != decoder.text().size()) abort();
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  static std::list<Loaded> all;
  static const size_t count = [] {
    for (std::ifstream file; file.open(std::to_string(all.size()), std::ios::binary), file; file.close()) all.emplace_back(file);
    return all.size();
  }();
  if (!size) return 0;
  const Loaded& loaded = *std::next(all.begin(), uint8_t(data[0]) % count);
  ait::Ids ids;
  for (size_t i = 1; i + 1 < size; i += 2) ids.push_back(uint8_t(data[i]) + 256 * (data[i + 1] & 3));
  decode(loaded.tokenizer, ids);
  std::string text;
  ait::append_lossily({data + 1, size - 1}, true, &text);
  decode(loaded.tokenizer, loaded.tokenizer.encode(ait::require_utf8({text.data(), text.size()}, "the text")));
  try {
    const ait_message messages[] = {{"user", {text.data(), text.size()}}, {"assistant", {data + 1, size - 1}}};
    loaded.chat.encode(loaded.tokenizer, {messages, 2});
  } catch (const ait::Failure&) {
  }
  return 0;
}
