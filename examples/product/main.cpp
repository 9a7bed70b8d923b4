// A program that uses a model. The Makefile, CMakeLists.txt and SConstruct here each build both.
#include <iostream>

#include "net.h"

int main() try {
  const aitbuild::Model model(net_api());
  aitbuild::Session session(model);
  float x[] = {1, 2}, y[2];
  session.run({{x, AIT_FLOAT32, 2, {1, 2}}}, {{y, AIT_FLOAT32, 2, {1, 2}}});
  std::cout << y[0] << ' ' << y[1] << '\n';
} catch (const aitbuild::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
