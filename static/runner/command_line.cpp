// bin/<name>-run: runs, times, checks and serves a model, with no Python.
#include "runner/command_line.h"

#include <limits.h>

#include <chrono>

#include "runner/checking.h"
#include "runner/files.h"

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
  --seed N (run: of the model's random numbers)
)";

const std::map<std::string, Command> kCommands = {{"describe", {0, 0, {}}}, {"run", {2, 2, {"--function", "--state", "--save-state", "--seed"}}},
                                                  {"bench", {0, 1, {"--function", "--state"}}}, {"check", {0, 1, {}}}, {"serve", {0, 0, {}}}};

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

bool perform(const Extension& extension, const ait_api* api, const CommandLine& line) {
  if (line.command == "describe") return puts(api->metadata()) >= 0;
  ait_model_options model = {};
  ait_session_options session = {};
  model.device = line.number("--device", 0), model.weights_path = line.options.at("--weights");
  session.threads = line.number("--threads", 0);
  Service service(api, model, session);
  const ait_model_info& info = service.model().info();
  if (line.command == "serve") {
    constexpr uint64_t kLongestForTasks = uint64_t(1) << 32;
    serve_model(stdin, stdout, longest_request(info) + (extension.answer ? kLongestForTasks : 0), service, [&](const Message& request) {
      return extension.answer ? extension.answer(request, service) : refuse_request(request);
    });
    return true;
  }
  if (extension.commands.count(line.command)) return extension.perform(line, service), true;
  const bool is_given = !line.words.empty();
  const Tensors tensors = read_file(is_given ? line.words[0] : in_share_folder(info, "reference.safetensors"), read_tensors);
  if (line.command == "check") {
    if (line.options.at("--tolerance")) return check(service, tensors, line.number("--tolerance", 0, false));
    const Json metadata = read_file(in_share_folder(info, "meta.json"), JsonReader::read);
    return check(service, tensors, strtod(metadata.member("tolerance", Json::kWord).text.c_str(), nullptr));
  }
  const char *name = line.text("--function"), *from = line.text("--state"), *to = line.text("--save-state");
  const int32_t function = name ? service.model().function(name) : 0;
  const std::string state = from ? read_file(from, [&](const std::string& saved) { return service.restore(saved), saved; }) : "";
  if (line.command == "bench") {
    const Tensors inputs = is_given ? tensors : first_recorded_inputs(service.model(), function, tensors);
    bench(service, function, inputs, state, line.number("--calls", 1));
    return true;
  }
  const auto require_own_files = [&] {
    require_different_files("--state", from, line.words[1]);
    for (const std::string& file : line.words) require_different_files("--save-state", to, file);
  };
  require_own_files();
  if (line.text("--seed")) service.seed(uint64_t(line.number("--seed", 0, true, 9e15)));
  write_file(line.words[1], write_tensors(service.run(function, tensors)));
  require_own_files();  // again, since the results' file may be new
  if (to) replace_file(to, service.save());
  return true;
}

}  // namespace

int run_with(const Extension& extension, const ait_api* api, int count, char** words) {
  const char* name = api->info()->name;
  const auto show_usage = [&](FILE* to) { return fprintf(to, kUsage, name) < 0 || fputs(extension.usage.c_str(), to) < 0; };
  if (count == 2 && (!strcmp(words[1], "--help") || !strcmp(words[1], "-h"))) return show_usage(stdout);
  try {
    std::map<std::string, Command> commands = extension.commands;
    commands.insert(kCommands.begin(), kCommands.end());
    return perform(extension, api, {count, words, commands}) ? 0 : 1;
  } catch (const UsageError& error) {
    show_usage(stderr);
    fprintf(stderr, "\n%s-run: %s\n", name, error.what());
    return 2;
  } catch (const std::exception& error) {
    fprintf(stderr, "%s-run: %s\n", name, error.what());
    return 1;
  }
}

}  // namespace runner

int run_command_line(const ait_api* api, int count, char** words) { return runner::run_with({}, api, count, words); }
