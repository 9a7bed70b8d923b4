// Continues the token ids on the command line with 32 greedy tokens. The key-value cache is the session's state,
// so each step passes one token. It is the same program for a CPU and for a GPU library.
//
//   aitbuild -t cpu
//   prefix=$PWD/build/generator/cpu
//   c++ -std=c++17 generate.cpp -I$prefix/include -L$prefix/lib -Wl,-rpath,$prefix/lib -lgenerator -o generate
//   ./generate $(python tokens.py encode "Once upon a time") | xargs python tokens.py decode
#include <algorithm>
#include <iostream>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "generator.h"

namespace {

constexpr int kNewTokens = 32;

void check(ait_status status) {
  if (status != AIT_OK) throw std::runtime_error(generator_last_error());
}

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

std::shared_ptr<void> allocate(const generator_model* model, size_t bytes) {
  void* data;
  check(generator_memory_allocate(model, bytes, &data));
  return {data, [model](void* block) { generator_memory_free(model, block); }};
}

void generate(generator_model* model, std::vector<int64_t> tokens) {
  generator_session* created;
  check(generator_session_create(model, nullptr, &created));
  const Owned<generator_session> session(created, generator_session_destroy);

  const auto token_memory = allocate(model, tokens.size() * sizeof(int64_t));
  ait_tensor input{token_memory.get(), AIT_INT64, 1, {int64_t(tokens.size())}}, output{};
  check(generator_output_shapes(model, &input, 1, &output, 1));
  std::vector<float> logits(output.shape[0]);
  const auto logit_memory = allocate(model, logits.size() * sizeof(float));
  output.data = logit_memory.get();

  for (int step = 0; step < kNewTokens; ++step) {
    input.shape[0] = tokens.size();
    check(generator_memory_copy(model, input.data, tokens.data(), tokens.size() * sizeof(int64_t)));
    check(generator_run(session.get(), &input, 1, &output, 1, nullptr));
    check(generator_session_check(session.get(), nullptr));
    check(generator_memory_copy(model, logits.data(), output.data, logits.size() * sizeof(float)));
    tokens = {std::max_element(logits.begin(), logits.end()) - logits.begin()};
    std::cout << tokens[0] << std::endl;
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 2) throw std::runtime_error("usage: generate TOKEN_ID...");
  std::vector<int64_t> prompt;
  for (int i = 1; i < argc; ++i) prompt.push_back(std::stoll(argv[i]));
  generator_model* created;
  check(generator_model_create(nullptr, &created));
  const Owned<generator_model> model(created, generator_model_destroy);
  generate(model.get(), prompt);
} catch (const std::exception& error) {
  std::cerr << "generate: " << error.what() << '\n';
  return 1;
}
