// Finds an external weights file, and maps it.
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/program.h"
#include "runtime/weight_file.h"

namespace ait {

class MappedWeights {
 public:
  MappedWeights() = default;
  MappedWeights(const MappedWeights&) = delete;
  ~MappedWeights() { close(); }

  const char* data() const { return static_cast<const char*>(start_) + kWeightHeaderBytes; }

  ait_status open(const Program& program, const char* path) {
    char beside[2 * PATH_MAX];
    if (!path) AIT_TRY(beside_this_code(program, beside, sizeof beside));
    path = path ? path : beside;
    const int file = ::open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);  // a pipe would wait for a writer
    struct stat status;
    const bool is_open = file >= 0 && !fstat(file, &status);
    size_ = is_open && S_ISREG(status.st_mode) ? status.st_size : 0;
    if (size_) start_ = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, file, 0);
    const int error = errno;
    if (file >= 0) ::close(file);
    if (!is_open || (size_ && start_ == MAP_FAILED))
      return fail(error == ENOMEM ? AIT_OUT_OF_MEMORY : AIT_BAD_WEIGHTS, "cannot read %s: %s", path, strerror(error));
    return check_weight_file(static_cast<const char*>(start_), size_, path, program.weight_layout,
                             program.info.weight_bytes);
  }

  void close() {
    if (start_ != MAP_FAILED) munmap(start_, size_);
    start_ = MAP_FAILED;
  }

 private:
  // The kernel's list has an absolute path, for a shared library and for a program that has linked the static one.
  static ait_status beside_this_code(const Program& program, char* path, size_t size) {
    const uintptr_t code = reinterpret_cast<uintptr_t>(program.output_shapes);
    char line[PATH_MAX + 256];
    *path = 0;
    if (FILE* maps = fopen("/proc/self/maps", "re")) {
      for (uintptr_t start, end; !*path && fgets(line, sizeof line, maps);) {
        const char *first = strchr(line, '/'), *last = strrchr(line, '/');
        if (first && sscanf(line, "%" SCNxPTR "-%" SCNxPTR, &start, &end) == 2 && start <= code && code < end)
          snprintf(path, size, "%.*s/%s.weights", int(last - first), first, program.info.name);
      }
      fclose(maps);
    }
    return *path ? AIT_OK : fail(AIT_BAD_WEIGHTS, "cannot tell where the library lies; set weights_path");
  }

  void* start_ = MAP_FAILED;
  size_t size_ = 0;
};

}  // namespace ait
