// bin/<name>-run: runs, times, checks and serves a model, with no Python.
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include <chrono>

#include "runner/checking.h"
#include "runner/requests.h"

namespace runner {
namespace {

constexpr char kUsage[] = R"(usage: %s-run COMMAND [OPTION VALUE]...

  describe               print the model's inputs, outputs and dims as JSON
  run INPUTS RESULTS     run once, from one safetensors file to another
  bench [INPUTS]         time calls; by default on the first recorded inputs
  check [RECORDED]       compare with the results that PyTorch gave at build time
  serve                  answer requests on standard input and output

  --device N   --threads N   --weights FILE   --calls N (bench)   --tolerance X (check)
)";

struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct CommandLine {
  std::string command;
  std::vector<std::string> files;
  std::map<std::string, const char*> options = {
      {"--device", "0"}, {"--threads", "0"}, {"--weights", nullptr}, {"--calls", "100"}, {"--tolerance", nullptr}};

  CommandLine(int count, char** words) : command(count > 1 ? words[1] : "") {
    for (int i = 2; i < count; ++i) {
      if (strncmp(words[i], "--", 2)) files.push_back(words[i]);
      else if (!options.count(words[i])) throw UsageError(std::string("there is no option ") + words[i]);
      else if (i + 1 == count) throw UsageError(std::string(words[i]) + " needs a value");
      else options[words[i]] = words[i + 1], ++i;
    }
    const std::map<std::string, std::pair<size_t, size_t>> file_counts = {
        {"describe", {0, 0}}, {"run", {2, 2}}, {"bench", {0, 1}}, {"check", {0, 1}}, {"serve", {0, 0}}};
    const auto found = file_counts.find(command);
    if (found == file_counts.end()) throw UsageError("name one of the commands");
    if (files.size() < found->second.first || files.size() > found->second.second)
      throw UsageError("that is the wrong number of files for " + command);
  }

  double number(const char* option, double least, bool is_whole = true) const {
    const char* text = options.at(option);
    char* end;
    const double value = strtod(text, &end);
    if (end == text || *end || !(value >= least && value <= 1e8) || (is_whole && value != floor(value)))
      throw UsageError(std::string(option) + " cannot be '" + text + "'");
    return value;
  }
};

using File = std::unique_ptr<FILE, int (*)(FILE*)>;

std::runtime_error file_error(const std::string& path) { return std::runtime_error(path + ": " + strerror(errno)); }

template <class Parse>
auto read_file(const std::string& path, const Parse& parse) {
  const File file(fopen(path.c_str(), "rb"), fclose);
  if (!file) throw file_error(path);
  std::string bytes;
  char piece[1 << 16];
  while (const size_t got = fread(piece, 1, sizeof piece, file.get())) bytes.append(piece, got);
  if (ferror(file.get())) throw file_error(path);
  try {
    return parse(bytes);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(path + ": " + error.what());
  }
}

void write_file(const std::string& path, const std::string& bytes) {
  const File file(fopen(path.c_str(), "wb"), fclose);
  if (!file || fwrite(bytes.data(), 1, bytes.size(), file.get()) < bytes.size() || fflush(file.get())) throw file_error(path);
}

std::string in_share_folder(const ait_model_info& info, const char* name) {
  char path[PATH_MAX];
  const std::string own(path, std::max<ssize_t>(readlink("/proc/self/exe", path, sizeof path), 0));
  return own.substr(0, own.rfind('/') + 1) + "../share/" + info.name + "/" + name;
}

void bench(Service& service, const Tensors& inputs, int calls) {
  constexpr int kWarmUp = 3;
  const Call call = service.prepare(inputs);
  std::vector<double> times;
  for (int i = -kWarmUp; i < calls; ++i) {
    service.reset();
    const auto start = std::chrono::steady_clock::now();
    service.run_and_wait(call);
    if (i >= 0) times.push_back(std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
  }
  std::sort(times.begin(), times.end());
  for (const auto& [name, tensor] : inputs) printf("%s [%s]\n", name.c_str(), shape_text(tensor.form, ", ").c_str());
  printf("%d calls on %s, in ms: least %.4f, median %.4f, 90%% %.4f, 99%% %.4f\n", calls, service.target(), times[0],
         times[calls / 2], times[calls * 9LL / 10], times[calls * 99LL / 100]);
}

bool perform(const ait_api* api, const CommandLine& line) {
  if (line.command == "describe") return puts(api->metadata()) >= 0;
  ait_model_options model = {};
  ait_session_options session = {};
  model.device = line.number("--device", 0), model.weights_path = line.options.at("--weights");
  session.threads = line.number("--threads", 0);
  Service service(api, model, session);
  const ait_model_info& info = service.info();
  if (line.command == "serve") {
    uint64_t most_bytes = 1 << 24;  // for the header
    for (int i = 0; i < info.input_count; ++i) most_bytes += ait::largest_bytes(info.inputs[i]);
    serve_model(stdin, stdout, most_bytes, service);
    return true;
  }
  const bool is_given = !line.files.empty();
  const Tensors tensors = read_file(is_given ? line.files[0] : in_share_folder(info, "reference.safetensors"), read_tensors);
  if (line.command == "check") {
    if (line.options.at("--tolerance")) return check(service, tensors, line.number("--tolerance", 0, false));
    const Json metadata = read_file(in_share_folder(info, "meta.json"), JsonReader::read);
    return check(service, tensors, strtod(metadata.member("tolerance", Json::kWord).text.c_str(), nullptr));
  }
  if (line.command == "run") write_file(line.files[1], write_tensors(service.run(tensors)));
  else bench(service, is_given ? tensors : recorded_inputs(info, tensors, 0), line.number("--calls", 1));
  return true;
}

}  // namespace
}  // namespace runner

int run_command_line(const ait_api* api, int count, char** words) {
  const char* name = api->info()->name;
  if (count == 2 && (!strcmp(words[1], "--help") || !strcmp(words[1], "-h"))) return printf(runner::kUsage, name) < 0;
  try {
    return runner::perform(api, {count, words}) ? 0 : 1;
  } catch (const runner::UsageError& error) {
    fprintf(stderr, runner::kUsage, name);
    fprintf(stderr, "\n%s-run: %s\n", name, error.what());
    return 2;
  } catch (const std::exception& error) {
    fprintf(stderr, "%s-run: %s\n", name, error.what());
    return 1;
  }
}
