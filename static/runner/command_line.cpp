// bin/<name>-run: runs, times, checks and serves a model, with no Python.
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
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
  --function NAME (run, bench)   --state FILE (run, bench: start from it)   --save-state FILE (run)
)";

struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct CommandLine {
  std::string command;
  std::vector<std::string> files;
  std::map<std::string, const char*> options = {
      {"--device", "0"}, {"--threads", "0"}, {"--weights", nullptr}, {"--calls", "100"}, {"--tolerance", nullptr},
      {"--function", nullptr}, {"--state", nullptr}, {"--save-state", nullptr}};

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
    for (const std::string option : {"--function", "--state", "--save-state"}) {
      const bool is_taken = command == "run" || (command == "bench" && option != "--save-state");
      if (options[option] && !is_taken) throw UsageError(command + " takes no " + option);
    }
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

// A failure leaves the old file whole. Only a plain file is replaced; a pipe, a device or a link is written to.
void replace_file(const std::string& path, const std::string& bytes) {
  struct stat facts;
  if (lstat(path.c_str(), &facts) || !S_ISREG(facts.st_mode)) return write_file(path, bytes);
  const std::string temporary = path + "." + std::to_string(getpid()) + ".tmp";
  try {
    write_file(temporary, bytes);
    if (chmod(temporary.c_str(), facts.st_mode) || rename(temporary.c_str(), path.c_str())) throw file_error(path);
  } catch (const std::runtime_error&) {
    unlink(temporary.c_str());
    throw;
  }
}

void require_different_files(const char* option, const char* path, const std::string& other) {
  struct stat first, second;
  if (!path || stat(path, &first) || stat(other.c_str(), &second) || !S_ISREG(first.st_mode)) return;
  if (first.st_dev == second.st_dev && first.st_ino == second.st_ino)
    throw std::runtime_error(std::string(option) + " " + path + " needs a file of its own, but it is also " + other);
}

std::string in_share_folder(const ait_model_info& info, const char* name) {
  char path[PATH_MAX];
  const std::string own(path, std::max<ssize_t>(readlink("/proc/self/exe", path, sizeof path), 0));
  return own.substr(0, own.rfind('/') + 1) + "../share/" + info.name + "/" + name;
}

// Each call starts from `state`, or from the first state if that is empty.
void bench(Service& service, int32_t function, const Tensors& inputs, const std::string& state, int calls) {
  constexpr int kWarmUp = 3;
  const Call call = prepare(service.model(), function, inputs);
  std::vector<double> times;
  for (int i = -kWarmUp; i < calls; ++i) {
    state.empty() ? service.reset() : service.restore(state);
    const auto start = std::chrono::steady_clock::now();
    service.run_and_wait(call);
    if (i >= 0) times.push_back(std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
  }
  std::sort(times.begin(), times.end());
  for (const auto& [name, tensor] : inputs) printf("%s [%s]\n", name.c_str(), shape_text(tensor.form, ", ").c_str());
  printf("%d calls on %s, in ms: least %.4f, median %.4f, 90%% %.4f, 99%% %.4f\n", calls, service.model().target(), times[0],
         times[calls / 2], times[calls * 9LL / 10], times[calls * 99LL / 100]);
}

uint64_t longest_request(const ait_model_info& info) {
  constexpr uint64_t kHeaderBytes = 1 << 24;
  uint64_t longest = info.saved_state_bytes;
  for (int number = 0; number < info.function_count; ++number) {
    const ait_function_info& function = *info.functions[number];
    uint64_t bytes = 0;
    for (int i = 0; i < function.input_count; ++i) bytes += ait::largest_bytes(function.inputs[i]);
    longest = std::max(longest, bytes);
  }
  return kHeaderBytes + longest;
}

bool perform(const ait_api* api, const CommandLine& line) {
  if (line.command == "describe") return puts(api->metadata()) >= 0;
  ait_model_options model = {};
  ait_session_options session = {};
  model.device = line.number("--device", 0), model.weights_path = line.options.at("--weights");
  session.threads = line.number("--threads", 0);
  Service service(api, model, session);
  const ait_model_info& info = service.model().info();
  if (line.command == "serve") {
    serve_model(stdin, stdout, longest_request(info), service);
    return true;
  }
  const bool is_given = !line.files.empty();
  const Tensors tensors = read_file(is_given ? line.files[0] : in_share_folder(info, "reference.safetensors"), read_tensors);
  if (line.command == "check") {
    if (line.options.at("--tolerance")) return check(service, tensors, line.number("--tolerance", 0, false));
    const Json metadata = read_file(in_share_folder(info, "meta.json"), JsonReader::read);
    return check(service, tensors, strtod(metadata.member("tolerance", Json::kWord).text.c_str(), nullptr));
  }
  const char *name = line.options.at("--function"), *from = line.options.at("--state"), *to = line.options.at("--save-state");
  const int32_t function = name ? service.model().function(name) : 0;
  const std::string state = from ? read_file(from, [&](const std::string& saved) { return service.restore(saved), saved; }) : "";
  if (line.command == "bench") {
    const Tensors inputs = is_given ? tensors : first_recorded_inputs(service.model(), function, tensors);
    bench(service, function, inputs, state, line.number("--calls", 1));
    return true;
  }
  const auto require_own_files = [&] {
    require_different_files("--state", from, line.files[1]);
    for (const std::string& file : line.files) require_different_files("--save-state", to, file);
  };
  require_own_files();
  write_file(line.files[1], write_tensors(service.run(function, tensors)));
  require_own_files();  // again, since the results' file may be new
  if (to) replace_file(to, service.save());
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
