// The program behind `tune` and `profile`. It holds a model and many kernels, and launches them as a script says.
//
// A script takes the place of the library's launch sequence, so it runs through the same runtime and graphs.
// aitbuild/measure/probe.py is the other side.
#include <unistd.h>

#include <chrono>
#include <optional>

#include "probe/recording.h"
#include "probe/stopwatch.h"
#include "runner/checking.h"
#include "runner/requests.h"
#include "runtime/backend.h"

namespace probe {
namespace {

using Clock = std::chrono::steady_clock;
using runner::Tensor;

struct Launch {
  int64_t number;  // in the schedule; a loop's launches have theirs at every step
  std::vector<const void*> pointers;
  std::vector<int64_t> dims;
};

// One of a call's launches. If `pointer` is not negative, that argument is moved to `offset` in the weights.
struct Line {
  int64_t position, kernel, pointer, offset;
};

// One that a launch writes.
struct Buffer {
  int64_t pointer, dtype, count, is_read;
};

// The launch function is given no other way to reach these.
std::vector<Launch> launches;
std::vector<Line> script;
std::vector<double> line_seconds;
const char* weights;

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

template <class T>
T take(std::string_view& bytes) {
  T value;
  if (bytes.size() < sizeof value) throw std::runtime_error("a request is cut short");
  memcpy(&value, bytes.data(), sizeof value);
  bytes.remove_prefix(sizeof value);
  return value;
}

template <class T>
std::vector<T> take_all(std::string_view& bytes) {
  std::vector<T> values;
  while (!bytes.empty()) values.push_back(take<T>(bytes));
  return values;
}

template <class T>
std::string bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

// The largest difference over the largest value, which one wrong element cannot hide in.
double worst_error(const Tensor& result, const Tensor& expected) {
  if (result.bytes == expected.bytes) return 0;
  if (!runner::is_float(result.form.dtype)) return runner::difference_of(result, {expected, nullptr, INFINITY}).error;
  double difference = 0, largest = 0;
  for (int64_t i = 0; i < result.form.shape[0]; ++i) {
    const double got = runner::number_at(result, i), wanted = runner::number_at(expected, i);
    if (isfinite(got - wanted)) difference = fmax(difference, fabs(got - wanted)), largest = fmax(largest, fabs(wanted));
    else if (got != wanted && !(isnan(got) && isnan(wanted))) return INFINITY;
  }
  return difference ? difference / largest : 0;
}

class Probe {
 public:
  Probe(const ait_api* api, int threads) : model_(api) {
    options_.struct_size = sizeof options_, options_.threads = ait::backend::thread_count(threads);
    options_.workspace_bytes = model_.workspace_size(options_);
    workspace_ = model_.allocate(options_.workspace_bytes);
    options_.workspace = workspace_.get();
  }

  // Every request begins with the seconds after which this process ends itself, as nobody else may be able to.
  std::string answer(const std::string& word, std::string_view body) {
    alarm(take<int64_t>(body));
    const std::shared_ptr<void> disarm(nullptr, [](void*) { alarm(0); });
    if (word == "device") return device();
    if (word == "prepare") return prepare(body);
    if (word == "time") return time(body);
    if (word == "expect") return expect(body);
    if (word == "check") return check(body);
    throw std::runtime_error("there is no such request");
  }

 private:
  std::string device() const {
    char name[256] = "";
    ait::backend::name_device(0, name, sizeof name);
    const int threads = options_.threads;
    return name + (threads ? ", " + std::to_string(threads) + (threads > 1 ? " threads" : " thread") : "");
  }

  // The body has a function's number, and then its inputs.
  std::string prepare(std::string_view body) {
    const int32_t function = take<int64_t>(body);
    call_ = runner::prepare(model_, function, runner::read_tensors(std::string(body)));
    play({}, 1);
    // A script may move a launch to weights that no call has touched yet.
    for (int64_t i = 0; ait::backend::kIsHost && i < model_.info().weight_bytes; i += 4096)
      (void)*static_cast<const volatile char*>(weights + i);
    std::vector<int64_t> numbers;
    for (const Launch& launch : launches) numbers.push_back(launch.number);
    return bytes_of(numbers);
  }

  // The seconds of one run of a script and, on a CPU, of each of its lines. A GPU's graph is made first.
  std::string time(std::string_view body) {
    const int64_t runs = take<int64_t>(body);
    play(take_all<Line>(body), ait::backend::kIsHost ? 0 : 3);
    std::vector<double> seconds = {seconds_of([&] { start(runs); }) / runs};
    wait();
    if (ait::backend::kIsHost) seconds.insert(seconds.end(), line_seconds.begin(), line_seconds.end());
    return bytes_of(seconds);
  }

  // Runs a script, whose last line's results are then the right ones.
  std::string expect(std::string_view body) {
    buffers_.resize(take<int64_t>(body));
    for (Buffer& buffer : buffers_) buffer = take<Buffer>(body);
    std::vector<Line> lines = take_all<Line>(body);
    checked_ = lines.at(lines.size() - 1);
    lines.pop_back();
    session_.reset();  // so that the state has its first value
    play(lines, 1);
    before_ = fetch();
    for (size_t i = 0; i < buffers_.size(); ++i) {
      if (!buffers_[i].is_read) before_[i].bytes.assign(before_[i].bytes.size(), char(0xFF));  // NaN
    }
    expected_ = results_of(checked_.kernel);
    return {};
  }

  std::string check(std::string_view body) {
    const std::vector<Tensor> results = results_of(take<int64_t>(body));
    std::vector<double> errors;
    for (size_t i = 0; i < results.size(); ++i) errors.push_back(worst_error(results[i], expected_[i]));
    return bytes_of(errors);
  }

  std::vector<Tensor> results_of(int64_t kernel) {
    play({{checked_.position, kernel, -1, 0}}, 0);
    for (size_t i = 0; i < buffers_.size(); ++i)
      model_.copy(address(buffers_[i]), before_[i].bytes.data(), before_[i].bytes.size());
    run(1);
    return fetch();
  }

  void* address(const Buffer& buffer) const {
    return const_cast<void*>(launches.at(checked_.position).pointers.at(buffer.pointer));
  }

  std::vector<Tensor> fetch() const {
    std::vector<Tensor> tensors;
    for (const Buffer& buffer : buffers_)
      tensors.push_back(runner::fetch(model_, {address(buffer), int32_t(buffer.dtype), 1, {buffer.count}}));
    return tensors;
  }

  // A GPU's session would replay the last script's graph. A new one in the same memory finds the tensors as they were.
  void play(std::vector<Line> lines, int64_t runs) {
    if (!session_ || !ait::backend::kIsHost) session_.reset(), session_.emplace(model_, options_);
    script = std::move(lines);
    if (runs) run(runs);
  }

  void start(int64_t runs) {
    for (int64_t i = 0; i < runs; ++i) session_->call(call_.function, call_.inputs, call_.outputs);
  }

  void wait() {
    session_->check();
  }

  void run(int64_t runs) { start(runs), wait(); }

  aitbuild::Model model_;
  ait_session_options options_ = {};
  std::shared_ptr<void> workspace_;
  runner::Call call_ = {};
  std::optional<aitbuild::Session> session_;
  Line checked_ = {};
  std::vector<Buffer> buffers_;
  std::vector<Tensor> before_, expected_;
};

}  // namespace

void record(int64_t number, std::initializer_list<const void*> pointers, std::initializer_list<int64_t> dims) {
  launches.push_back({number, pointers, dims});
}

extern "C" void ait_launch0(ait::Frame& frame) {
  launches.clear(), line_seconds.clear();
  ait_record(frame);
  weights = frame.weights;
  for (const Line& line : script) {
    Launch launch = launches.at(line.position);
    if (line.pointer >= 0) launch.pointers.at(line.pointer) = weights + line.offset;
    const Clock::time_point start = Clock::now();
    if (!frame.error) frame.error = ait_kernels[line.kernel](*frame.context, launch.pointers.data(), launch.dims.data());
    line_seconds.push_back(seconds_since(start));
  }
}

}  // namespace probe

int run_command_line(const ait_api* api, int count, char** words) try {
  probe::Probe probe(api, count > 1 ? atoi(words[1]) : 0);
  runner::serve(stdin, stdout, UINT64_MAX, [&](const runner::Message& request) { return probe.answer(request.word, request.body); });
  return 0;
} catch (const std::exception& error) {
  fprintf(stderr, "%s\n", error.what());
  return 1;
}
