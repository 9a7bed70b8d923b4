// Appends records to the log that aitbuild/engine/observer/log.py describes and reads.
// It makes its own system calls and allocates nothing, so it may run between vfork and exec, or inside malloc.
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LOG_VARIABLE "AITBUILD_OBSERVER_LOG"

enum Kind {
  kStarted = 'B',
  kExecutes = 'X',
  kExportStarts = 'E',
  kLibrary = 'O',
  kRead = 'R',
  kWrote = 'W',
  kProbed = 'P',
  kExamined = 'S',
  kLink = 'L',
  kListed = 'D',
  kGlobbed = 'G',
  kWalked = 'Y',
  kVariable = 'V',
  kConnected = 'C',
};

enum { kFirstFreeDescriptor = 500 };  // above those that shell scripts choose for themselves

// The Python interpreter's code. It is known only in the process that exports, and in its forks.
static uintptr_t interpreter_start, interpreter_end;

static char log_path[64];
static int log_file = -1;
static struct stat log_status;

static char* find_variable(char* const* environment, const char* name) {
  const size_t length = strlen(name);
  for (; environment && *environment; ++environment) {
    if (!strncmp(*environment, name, length) && (*environment)[length] == '=') return *environment + length + 1;
  }
  return NULL;
}

static int status_at(int folder, const char* path, struct stat* status, int flags) {
  return syscall(SYS_newfstatat, folder, path, status, flags);
}

static int open_log(void) {
  const char* path = *log_path ? log_path : find_variable(environ, LOG_VARIABLE);
  return path ? syscall(SYS_openat, AT_FDCWD, path, O_WRONLY | O_APPEND | O_CLOEXEC) : -1;
}

static void keep_log_open(void) {
  const char* path = find_variable(environ, LOG_VARIABLE);
  snprintf(log_path, sizeof log_path, "%s", path ? path : "");
  const int file = open_log();
  log_file = syscall(SYS_fcntl, file, F_DUPFD_CLOEXEC, kFirstFreeDescriptor);
  status_at(log_file, "", &log_status, AT_EMPTY_PATH);
  syscall(SYS_close, file);
}

// The program may have closed the log's descriptor, and opened a file of its own under that number.
static int is_log_open(void) {
  struct stat now;
  return !status_at(log_file, "", &now, AT_EMPTY_PATH) && now.st_ino == log_status.st_ino &&
         now.st_dev == log_status.st_dev;
}

static long long nanoseconds(struct timespec time) { return time.tv_sec * 1000000000LL + time.tv_nsec; }

static void append(enum Kind kind, const struct stat* status, const char* name, const char* target) {
  const int error = errno;
  char record[strlen(name) + strlen(target) + 128];
  const int size = snprintf(record, sizeof record, "%c %u %lld %lld %lld %llu%c%s%c%s", kind, status->st_mode,
                            (long long)status->st_size, nanoseconds(status->st_mtim), nanoseconds(status->st_ctim),
                            (unsigned long long)status->st_ino, 0, name, 0, target);
  const int is_kept = is_log_open(), file = is_kept ? log_file : open_log();
  syscall(SYS_write, file, record, size + 1);
  if (!is_kept) syscall(SYS_close, file);
  errno = error;
}

static void note_name(enum Kind kind, const char* name) { append(kind, &(struct stat){0}, name, ""); }

// `path` has PATH_MAX bytes, and is left empty if the descriptor has no path.
static void path_of(int descriptor, char* path) {
  char link[32];
  snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
  const long size = descriptor == AT_FDCWD ? syscall(SYS_getcwd, path, PATH_MAX) - 1
                                           : syscall(SYS_readlinkat, AT_FDCWD, link, path, PATH_MAX - 1);
  path[size > 0 ? size : 0] = 0;
}

static void note_status(enum Kind kind, int folder, const char* path, const struct stat* status, const char* target) {
  if (*path == '/') return append(kind, status, path, target);
  char whole[PATH_MAX + strlen(path) + 2];
  path_of(folder, whole);
  if (*whole == '/') append(kind, status, strcat(strcat(whole, "/"), path), target);
}

// `flags` says whether a symbolic link is followed.
static void note_path(enum Kind kind, int folder, const char* path, int flags) {
  if (!path || !*path) return;
  const int error = errno;
  struct stat status;
  if (status_at(folder, path, &status, flags & AT_SYMLINK_NOFOLLOW)) status = (struct stat){0};
  if (strnlen(path, PATH_MAX) < PATH_MAX) note_status(kind, folder, path, &status, "");
  errno = error;
}

// `file` is what opening `path` with `flags` gave.
static int note_open(int folder, const char* path, int flags, int file) {
  const int error = errno, mode = flags & O_ACCMODE;
  struct stat status;
  if (file < 0 || flags & O_PATH || status_at(file, "", &status, AT_EMPTY_PATH) || !S_ISREG(status.st_mode)) {
    note_path(kProbed, folder, path, 0);
  } else if (path && status.st_nlink) {
    char target[PATH_MAX];
    path_of(file, target);
    if (mode == O_RDONLY || (mode == O_RDWR && status.st_size)) note_status(kRead, folder, path, &status, target);
    if (mode != O_RDONLY) note_status(kWrote, folder, path, &status, "");
  }
  errno = error;
  return file;
}
