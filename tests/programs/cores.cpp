// Prints how many cores the runtime would use. Its /proc/self is the folder that FAKE_PROCESS names.
#include <dlfcn.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <string>

#include "runtime/backend.h"
#include "runtime/status.h"

ait_status ait::fail(ait_status status, const char*, ...) { return status; }

extern "C" FILE* fopen(const char* path, const char* mode) {
  const std::string real = "/proc/self";
  std::string name = path;
  if (!name.rfind(real, 0)) name.replace(0, real.size(), getenv("FAKE_PROCESS"));
  return reinterpret_cast<decltype(&fopen)>(dlsym(RTLD_NEXT, "fopen"))(name.c_str(), mode);
}

// A machine of 64 cores.
extern "C" int sched_getaffinity(pid_t, size_t bytes, cpu_set_t* cores) noexcept {
  memset(cores, 0, bytes);
  memset(cores, 0xFF, 8);
  return 0;
}

int main() { printf("%d", ait::backend::thread_count(0)); }
