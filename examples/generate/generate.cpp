// Continues the token ids on the command line with 32 greedy tokens. The key-value cache is the session's state,
// so each step passes one token. It is the same program for a CPU and for a GPU library.
//
//   aitbuild -t cpu
//   prefix=$PWD/build/generator/cpu
//   c++ -std=c++17 generate.cpp -I$prefix/include -L$prefix/lib -Wl,-rpath,$prefix/lib -lgenerator -o generate
//   ./generate $(python tokens.py encode "Once upon a time") | xargs python tokens.py decode
#include <algorithm>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

#include "generator.h"

constexpr int kNewTokens = 32;

int main(int argc, char** argv) try {
  if (argc < 2) throw std::runtime_error("usage: generate TOKEN_ID...");
  std::vector<int64_t> tokens;
  for (int i = 1; i < argc; ++i) tokens.push_back(std::stoll(argv[i]));

  const aitbuild::Model model(generator_api());
  aitbuild::Session session(model);
  std::vector<float> logits(model.info().outputs[0].largest_shape[0]);
  const auto token_memory = model.allocate(tokens.size() * sizeof(int64_t));
  const auto logit_memory = model.allocate(logits.size() * sizeof(float));

  for (int step = 0; step < kNewTokens; ++step) {
    model.copy(token_memory.get(), tokens.data(), tokens.size() * sizeof(int64_t));
    session.run({{token_memory.get(), AIT_INT64, 1, {int64_t(tokens.size())}}},
                {{logit_memory.get(), AIT_FLOAT32, 1, {int64_t(logits.size())}}});
    session.check();
    model.copy(logits.data(), logit_memory.get(), logits.size() * sizeof(float));
    tokens = {std::max_element(logits.begin(), logits.end()) - logits.begin()};
    std::cout << tokens[0] << std::endl;
  }
} catch (const std::exception& error) {
  std::cerr << "generate: " << error.what() << '\n';
  return 1;
}
