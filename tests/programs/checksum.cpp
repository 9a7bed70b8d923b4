// Checks a weights file as the runtime does, and prints the status and how many threads that started.
// With no file, it compares the CPU's instructions with the tables at every length and alignment.
#include <dlfcn.h>

#include <random>
#include <vector>

#include "runtime/weights.h"

ait_status ait::fail(ait_status status, const char*, ...) { return status; }

static int threads_started = 0;

extern "C" int pthread_create(pthread_t* thread, const pthread_attr_t* options, void* (*work)(void*), void* argument) noexcept {
  ++threads_started;
  return reinterpret_cast<decltype(&pthread_create)>(dlsym(RTLD_NEXT, "pthread_create"))(thread, options, work, argument);
}

static int compare_methods() {
  using namespace ait::crc;
  std::mt19937 random;
  std::vector<char> bytes(1000);
  for (char& byte : bytes) byte = random();
  for (size_t size = 0; has_instructions() && size < 900; ++size) {
    const char* start = bytes.data() + size % 17;
    const uint32_t before = random();
    if (extend_by_instructions(before, start, size) != extend_by_tables(before, start, size)) return 1;
  }
  return 0;
}

int main(int count, char** words) {
  if (count == 1) return compare_methods();
  const std::string layout(64, 'a');
  ait::Program program = {};
  program.weight_layout = layout.c_str(), program.info.weight_bytes = atoll(words[2]);
  ait::Weights weights(program);
  ait_status status = weights.open(words[1]);
  if (!status) status = weights.map();
  printf("%d %d\n", status, threads_started);
}
