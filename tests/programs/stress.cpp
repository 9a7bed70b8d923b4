// Calls the model of tests/support/lookup.py from many threads, on any device. It prints nothing if all is right.
//
//   stress THREADS CALLS [fork]
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include <optional>
#include <random>
#include <thread>

#include "model.h"

namespace {

constexpr int kRows = 10, kWidth = 64, kMostIds = 300;

void require(bool holds, const char* what) {
  if (!holds) fprintf(stderr, "stress: %s\n", what), _exit(1);
}

float expected(int id, int shift, int row) {
  int sum = 0;
  for (int k = 0; k < kWidth; ++k) sum += ((id * kWidth + k) % 7 + shift) * ((row * kWidth + k) % 7);
  return sum;
}

// Shapes and pointers repeat often enough to be replayed as graphs, and vary enough to push those out again.
void call_often(const aitbuild::Model& model, aitbuild::Session& session, int calls, std::mt19937& random) {
  static const std::vector<float> answers = [] {
    std::vector<float> all;
    for (int i = 0; i < kRows * 3 * kRows; ++i) all.push_back(expected(i / 30, i / kRows % 3, i % kRows));
    return all;
  }();
  const auto memory = model.allocate(kMostIds * (8 + 4 + 4 * kRows) + 256);
  session.reset();
  for (int64_t call = 1; call <= calls; ++call) {
    const int64_t count = random() % 2 ? 1 + random() % 4 : 1 + random() % 30 * 10;
    std::vector<int64_t> ids(count);
    std::vector<float> shifts(count), results(count * kRows);
    for (int i = 0; i < count; ++i) ids[i] = random() % kRows, shifts[i] = random() % 3;
    char* start = static_cast<char*>(memory.get()) + random() % 2 * 8;
    const std::vector<ait_tensor> inputs = {{start, AIT_INT64, 1, {count}}, {start + count * 8, AIT_FLOAT32, 1, {count}}};
    std::vector<ait_tensor> outputs = model.output_shapes(inputs);
    outputs[0].data = start + count * 12, outputs[1].data = start + kMostIds * (12 + 4 * kRows);
    model.copy(inputs[0].data, ids.data(), count * 8);
    model.copy(inputs[1].data, shifts.data(), count * 4);
    session.run(inputs, outputs);
    session.check();
    int64_t counted;
    model.copy(results.data(), outputs[0].data, count * 4 * kRows);
    model.copy(&counted, outputs[1].data, sizeof counted);
    require(counted == 100 + call, "the state is wrong");
    for (int i = 0; i < count * kRows; ++i)
      require(results[i] == answers[ids[i / kRows] * 30 + int(shifts[i / kRows]) * kRows + i % kRows], "a result is wrong");
  }
}

void call_in_sessions(const aitbuild::Model& model, int calls, int seed) {
  std::mt19937 random(seed);
  ait_session_options options = {};
  options.threads = 1 + seed % 3;
  for (; calls > 0; calls -= 250) {
    aitbuild::Session session(model, options);
    call_often(model, session, std::min(calls, 250), random);
  }
}

// The child has the session, but none of its threads.
void call_in_child(const aitbuild::Model& model, int calls) {
  std::mt19937 random(0);
  ait_session_options options = {};
  options.threads = 3;
  std::optional<aitbuild::Session> inherited(std::in_place, model, options);
  call_often(model, *inherited, calls, random);
  if (!fork()) {
    call_often(model, *inherited, calls, random);
    inherited.reset();
    call_in_sessions(model, calls, 2);
    _exit(0);
  }
  int status = 1;
  require(wait(&status) > 0 && status == 0, "the forked child failed");
}

}  // namespace

int main(int argc, char** argv) {
  const int threads = atoi(argv[1]), calls = atoi(argv[2]);
  const aitbuild::Model model(model_api());
  if (argc > 3) call_in_child(model, calls);
  std::vector<std::thread> workers;
  for (int seed = 0; seed < threads; ++seed) workers.emplace_back(call_in_sessions, model, calls / threads, seed);
  for (std::thread& worker : workers) worker.join();
}
