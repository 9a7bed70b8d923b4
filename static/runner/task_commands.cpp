// The runner's commands for a library with a tokenizer or a task.
#include <random>

#include "runner/command_line.h"
#include "runner/files.h"
#include "runner/task_requests.h"

namespace runner {
namespace {

constexpr char kTokenizerUsage[] = R"(
  tokenize TEXT [PAIR]   print the ids
  detokenize ID...       print the text
)";
constexpr char kGenerateUsage[] = R"(
  generate TEXT          go on with a text, which - reads from standard input; with no tokenizer, it is ids
  chat TEXT              answer a user's message
  --max-tokens N   --temperature X   --top-k N   --top-p X   --seed N   --system TEXT (chat)
)";
constexpr char kEmbedUsage[] = R"(
  embed TEXT...          print a line of numbers for each text; - reads a text from each line of standard input
  --prompt-name NAME
)";
constexpr char kTranscribeUsage[] = R"(
  transcribe FILE.wav    print what is said; - is standard input
  translate FILE.wav     the same, in English
  --language CODE   --max-tokens N
)";

std::string contents_of(const std::string& path) { return read_file(path == "-" ? "/dev/stdin" : path, [](const std::string& bytes) { return bytes; }); }

// Standard input may come from an editor that starts with a byte order mark, and ends lines with CR LF.
std::string text_in(const std::string& word) {
  if (word != "-") return word;
  const std::string bytes = contents_of(word);
  std::string text;
  for (size_t i = bytes.rfind("\xEF\xBB\xBF", 0) ? 0 : 3; i < bytes.size(); ++i) {
    if (bytes.compare(i, 2, "\r\n")) text += bytes[i];
  }
  if (!text.empty() && text.back() == '\n') text.pop_back();
  return text;
}

Ids ids_in(const std::vector<std::string>& words) {
  Ids ids;
  for (const std::string& word : words) {
    const std::string text = text_in(word);
    for (size_t begin = 0, end; (begin = text.find_first_not_of(" ,\n", begin)) != text.npos; begin = end) {
      end = std::min(text.find_first_not_of("0123456789", begin), text.size());
      if (end == begin || end > begin + 18) throw UsageError("expected ids, not '" + text.substr(begin, 40) + "'");
      ids.push_back(std::stoll(text.substr(begin, end - begin)));
    }
  }
  return ids;
}

void print_ids(const int64_t* ids, size_t count) {
  std::string line;
  for (size_t i = 0; i < count; ++i) line += (i ? " " : "") + std::to_string(ids[i]);
  write_all(stdout, line);
}

int32_t print_part(void*, ait_text part) { return fwrite(part.data, 1, part.size, stdout) < part.size || fflush(stdout); }

void end_answer(const TaskCalls& calls, ait_status status, const ait_generation& made) {
  if (!calls.api.info()->has_tokenizer) print_ids(made.tokens, made.token_count);
  if (status == AIT_OK || made.token_count) write_all(stdout, "\n");
  calls.check(status);
}

void generate(const TaskCalls& calls, const CommandLine& line) {
  const bool is_chat = line.command == "chat", takes_text = is_chat || calls.api.info()->has_tokenizer;
  const std::string text = takes_text ? text_in(line.words[0]) : "";
  const Ids ids = takes_text ? Ids() : ids_in(line.words);
  std::vector<ait_message> messages;
  if (line.text("--system")) messages.push_back({"system", ait_text_of(line.text("--system"))});
  if (is_chat) messages.push_back({"user", as_text(text)});
  const ait_prompt prompt{takes_text && !is_chat ? as_text(text) : ait_text(), ids.data(), ids.size(), messages.data(), messages.size()};
  const uint64_t seed = line.text("--seed") ? uint64_t(line.number("--seed", 0, true, 9e15)) : std::random_device()();
  const ait_generate_options options{sizeof options, int64_t(line.number("--max-tokens", 1)), float(line.number("--temperature", 0, false)),
                                     float(line.number("--top-p", 1e-30, false, 1)), int64_t(line.number("--top-k", 0)), seed, print_part, nullptr};
  ait_generation made;
  const ait_status status = calls.api.generate(calls.service.session(), &prompt, &options, &made, nullptr);
  end_answer(calls, status, made);
}

void embed(const TaskCalls& calls, const CommandLine& line) {
  std::vector<std::string> texts;
  for (const std::string& word : line.words) {
    const std::string text = text_in(word);
    if (word != "-") texts.push_back(text);
    for (size_t begin = 0, end; word == "-" && !text.empty() && begin <= text.size(); begin = end + 1)
      end = std::min(text.find('\n', begin), text.size()), texts.push_back(text.substr(begin, end - begin));
  }
  size_t count = 0;
  for (const float value : calls.embed(texts, line.text("--prompt-name"))) printf("%.9g%c", value, ++count % calls.api.info()->embedding_size ? ' ' : '\n');
  write_all(stdout, "");
}

void transcribe(const TaskCalls& calls, const CommandLine& line) {
  const std::string file = contents_of(line.words[0]);
  const ait_transcribe_options options{sizeof options, line.text("--language"), line.command == "translate", 0,
                                       int64_t(line.number("--max-tokens", 1)), print_part, nullptr};
  ait_generation made;
  const ait_status status = calls.api.transcribe_wav(calls.service.session(), file.data(), file.size(), &options, &made, nullptr);
  if (status == AIT_BAD_AUDIO) throw std::runtime_error(line.words[0] + ": " + calls.service.last_error());
  end_answer(calls, status, made);
}

void perform(const TaskCalls& calls, const CommandLine& line) {
  if (line.command == "generate" || line.command == "chat") return generate(calls, line);
  if (line.command == "embed") return embed(calls, line);
  if (line.command == "detokenize") return write_all(stdout, calls.detokenize(ids_in(line.words)) + "\n");
  if (line.command != "tokenize") return transcribe(calls, line);
  Ids types;
  const Ids ids = calls.tokenize(text_in(line.words[0]), line.words.size() > 1 ? text_in(line.words[1]) : "", &types);
  print_ids(ids.data(), ids.size()), write_all(stdout, "\n");
}

}  // namespace
}  // namespace runner

int run_task_command_line(const ait_api* api, const ait_task_api* tasks, int count, char** words) {
  using namespace runner;
  Extension extension;
  extension.perform = [&](const CommandLine& line, Service& service) { perform({*tasks, service}, line); };
  extension.answer = [&](const Message& request, Service& service) { return TaskRequest({*tasks, service}, request.body).answer(request); };
  const std::string kind = tasks->info()->kind;
  auto& commands = extension.commands;
  if (kind == "generate") {
    extension.usage = kGenerateUsage;
    commands["generate"] = commands["chat"] = {1, 1, {"--max-tokens", "--temperature", "--top-k", "--top-p", "--seed"}};
    commands["chat"].options.push_back("--system");
  } else if (kind == "embed") {
    extension.usage = kEmbedUsage, commands["embed"] = {1, SIZE_MAX, {"--prompt-name"}};
  } else if (kind == "transcribe") {
    extension.usage = kTranscribeUsage, commands["transcribe"] = commands["translate"] = {1, 1, {"--language", "--max-tokens"}};
  }
  if (tasks->info()->has_tokenizer) extension.usage += kTokenizerUsage, commands["tokenize"] = {1, 2, {}}, commands["detokenize"] = {0, SIZE_MAX, {}};
  return run_with(extension, api, count, words);
}
