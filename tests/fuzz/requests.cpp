#include "runner/requests.h"

struct Echo {
  const char* metadata() { return "{}"; }
  void reset() {}
  void seed(uint64_t) {}
  std::string save() { return {}; }
  void restore(const std::string&) {}
  runner::Tensors run(int32_t, const runner::Tensors& given) { return given; }
};

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  static FILE* const nowhere = fopen("/dev/null", "wb");
  if (!size) return 0;
  FILE* requests = fmemopen(const_cast<char*>(data), size, "rb");
  try {
    Echo echo;
    runner::serve_model(requests, nowhere, uint64_t(1) << 40, echo);
  } catch (const std::runtime_error&) {
  }
  fclose(requests);
  return 0;
}
