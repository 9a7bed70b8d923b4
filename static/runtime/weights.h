// A model's weights as they are stored: in the library, or in an external file.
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

// After `open`, a back end either calls `map`, or reads each byte once and calls `finish_reading`.
class Weights {
 public:
  explicit Weights(const Program& program) : program_(program) {}
  Weights(const Weights&) = delete;

  ~Weights() {
    close_file();
    if (mapping_ != MAP_FAILED) munmap(mapping_, file_size_);
  }

  // `path` may be null.
  ait_status open(const char* path) {
    if (!path && program_.weights) {
      data_ = *program_.weights;
      return AIT_OK;
    }
    if (path) snprintf(path_, sizeof path_, "%s", path);
    else AIT_TRY(find_beside_this_code());
    file_ = ::open(path_, O_RDONLY | O_CLOEXEC | O_NONBLOCK);  // a pipe would wait for a writer
    struct stat status;
    if (file_ < 0 || fstat(file_, &status)) return cannot_read(errno);
    file_size_ = S_ISREG(status.st_mode) ? status.st_size : 0;
    char header[kWeightHeaderBytes];
    if (const int error = file_size_ >= sizeof header ? read_file(header, sizeof header, 0) : 0) return cannot_read(error);
    AIT_TRY(check_.check_header(header, file_size_, path_));
    // Only the checksum can tell another library's file from a damaged one.
    return check_.is_packed_for(program_.weight_layout, program_.info.weight_bytes) ? AIT_OK : map();
  }

  ait_status map() {
    if (file_ < 0) return AIT_OK;
    mapping_ = mmap(nullptr, file_size_, PROT_READ, MAP_PRIVATE, file_, 0);
    if (mapping_ == MAP_FAILED) return cannot_read(errno);
    data_ = static_cast<const char*>(mapping_) + kWeightHeaderBytes;
    check_.add_all(data_);
    return finish_reading();
  }

  const char* data() const { return data_; }  // after `map`

  // Any thread may call it. A file is read and not mapped, which costs no page faults.
  bool read(Pieces::Piece piece, char* to) {
    if (file_ < 0) {
      populate(data_ + piece.offset, piece.size);
      memcpy(to, data_ + piece.offset, piece.size);
    } else if (const int error = read_file(to, piece.size, kWeightHeaderBytes + piece.offset)) {
      read_error_ = error;
    } else {
      check_.add(to, piece);
    }
    return !read_error_;
  }

  ait_status finish_reading() {
    if (file_ < 0) return AIT_OK;
    close_file();
    return read_error_ ? cannot_read(read_error_) : check_.finish(program_.weight_layout, program_.info.weight_bytes);
  }

 private:
  // Gives 0 or an errno.
  int read_file(char* to, size_t size, size_t offset) const {
    for (size_t done = 0; done < size;) {
      const ssize_t count = pread(file_, to + done, size - done, offset + done);
      if (count > 0) done += count;
      else if (count == 0) return ENODATA;  // it has been cut short since it was opened
      else if (errno != EINTR) return errno;
    }
    return 0;
  }

  ait_status cannot_read(int error) const {
    return fail(error == ENOMEM ? AIT_OUT_OF_MEMORY : AIT_BAD_WEIGHTS, "cannot read %s: %s", path_, strerror(error));
  }

  void close_file() {
    if (file_ >= 0) close(file_);
    file_ = -1;
  }

  // The kernel's list has an absolute path, for a shared library and for a program that has linked the static one.
  ait_status find_beside_this_code() {
    const uintptr_t code = reinterpret_cast<uintptr_t>(program_.functions[0].output_shapes);
    char line[PATH_MAX + 256];
    if (FILE* maps = fopen("/proc/self/maps", "re")) {
      for (uintptr_t start, end; !*path_ && fgets(line, sizeof line, maps);) {
        const char *first = strchr(line, '/'), *last = strrchr(line, '/');
        if (first && sscanf(line, "%" SCNxPTR "-%" SCNxPTR, &start, &end) == 2 && start <= code && code < end)
          snprintf(path_, sizeof path_, "%.*s/%s.weights", int(last - first), first, program_.info.name);
      }
      fclose(maps);
    }
    return *path_ ? AIT_OK : fail(AIT_BAD_WEIGHTS, "cannot tell where the library lies; set weights_path");
  }

  const Program& program_;
  const char* data_ = nullptr;
  char path_[2 * PATH_MAX] = "";
  int file_ = -1;
  size_t file_size_ = 0;
  void* mapping_ = MAP_FAILED;
  WeightCheck check_;
  std::atomic<int> read_error_{0};
};

}  // namespace ait
