// Whole files, with errors that name them.
#pragma once

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include <memory>
#include <stdexcept>
#include <string>

namespace runner {

using File = std::unique_ptr<FILE, int (*)(FILE*)>;

inline std::runtime_error file_error(const std::string& path) { return std::runtime_error(path + ": " + strerror(errno)); }

template <class Parse>
auto read_file(const std::string& path, const Parse& parse) {
  const File file(fopen(path.c_str(), "rb"), fclose);
  if (!file) throw file_error(path);
  std::string bytes;
  char piece[1 << 16];
  while (const size_t got = fread(piece, 1, sizeof piece, file.get())) bytes.append(piece, got);
  if (ferror(file.get())) throw file_error(path);
  try {
    return parse(bytes);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(path + ": " + error.what());
  }
}

inline void write_file(const std::string& path, const std::string& bytes) {
  const File file(fopen(path.c_str(), "wb"), fclose);
  if (!file || fwrite(bytes.data(), 1, bytes.size(), file.get()) < bytes.size() || fflush(file.get())) throw file_error(path);
}

// A failure leaves the old file whole. Only a plain file is replaced; a pipe, a device or a link is written to.
inline void replace_file(const std::string& path, const std::string& bytes) {
  struct stat facts;
  if (lstat(path.c_str(), &facts) || !S_ISREG(facts.st_mode)) return write_file(path, bytes);
  const std::string temporary = path + "." + std::to_string(getpid()) + ".tmp";
  try {
    write_file(temporary, bytes);
    if (chmod(temporary.c_str(), facts.st_mode) || rename(temporary.c_str(), path.c_str())) throw file_error(path);
  } catch (const std::runtime_error&) {
    unlink(temporary.c_str());
    throw;
  }
}

}  // namespace runner
