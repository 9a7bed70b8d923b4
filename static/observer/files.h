// The calls that read, examine, list or change files.
#pragma once

#include <dirent.h>
#include <ftw.h>
#include <glob.h>
#include <stdarg.h>
#include <stdlib.h>

#include "log.h"
#include "wrapping.h"

#define HERE AT_FDCWD

// Opening

#define MODE_AFTER(flags)                                                                     \
  ({                                                                                          \
    va_list rest;                                                                             \
    va_start(rest, flags);                                                                    \
    const int mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, int) : 0; \
    va_end(rest);                                                                             \
    mode;                                                                                     \
  })

static void note_stream(const char* path, const char* mode, FILE* stream) {
  const int flags = strchr(mode, '+') ? O_RDWR : *mode == 'r' ? O_RDONLY : O_WRONLY;
  note_open(HERE, path, flags, stream ? fileno(stream) : -1);
}

// The C library has each of these under two names, with and without 64.
#define OPENING(bits)                                                                                              \
  int open##bits(const char* path, int flags, ...) {                                                               \
    return note_open(HERE, path, flags, NEXT(open##bits)(path, flags, MODE_AFTER(flags)));                         \
  }                                                                                                                \
  int openat##bits(int folder, const char* path, int flags, ...) {                                                 \
    return note_open(folder, path, flags, NEXT(openat##bits)(folder, path, flags, MODE_AFTER(flags)));             \
  }                                                                                                                \
  int __open##bits##_2(const char* path, int flags) { return open##bits(path, flags); }                            \
  int __openat##bits##_2(int folder, const char* path, int flags) { return openat##bits(folder, path, flags); }    \
  int creat##bits(const char* path, mode_t mode) { return open##bits(path, O_CREAT | O_WRONLY | O_TRUNC, mode); }  \
  AFTER(FILE*, fopen##bits, (const char* path, const char* mode), (path, mode), note_stream(path, mode, result))   \
  AFTER(FILE*, freopen##bits, (const char* path, const char* mode, FILE* old), (path, mode, old),                  \
        note_stream(path, mode, result))
OPENING()
OPENING(64)

// Examining

// Python itself reports which fields of a status it uses.
static void note_examined(int folder, const char* path, int flags, void* caller) {
  const int is_python = interpreter_start <= (uintptr_t)caller && (uintptr_t)caller < interpreter_end;
  note_path(is_python ? kProbed : kExamined, folder, path, flags);
}
#define EXAMINED(folder, flags) note_examined(folder, path, flags, __builtin_return_address(0))

// Programs that were linked against glibc 2.32 or older call the names with an x, which NEXT cannot find in a newer one.
#define EXAMINING(bits)                                                                                            \
  BEFORE(int, stat##bits, (const char* path, struct stat##bits* to), (path, to), EXAMINED(HERE, 0))                \
  BEFORE(int, lstat##bits, (const char* path, struct stat##bits* to), (path, to),                                  \
         EXAMINED(HERE, AT_SYMLINK_NOFOLLOW))                                                                      \
  BEFORE(int, fstatat##bits, (int folder, const char* path, struct stat##bits* to, int flags),                     \
         (folder, path, to, flags), EXAMINED(folder, flags))                                                       \
  int __xstat##bits(int version, const char* path, struct stat##bits* to) {                                        \
    EXAMINED(HERE, 0);                                                                                             \
    return status_at(HERE, path, (struct stat*)to, 0);                                                             \
  }                                                                                                                \
  int __lxstat##bits(int version, const char* path, struct stat##bits* to) {                                       \
    EXAMINED(HERE, AT_SYMLINK_NOFOLLOW);                                                                           \
    return status_at(HERE, path, (struct stat*)to, AT_SYMLINK_NOFOLLOW);                                           \
  }                                                                                                                \
  int __fxstatat##bits(int version, int folder, const char* path, struct stat##bits* to, int flags) {              \
    EXAMINED(folder, flags);                                                                                       \
    return status_at(folder, path, (struct stat*)to, flags);                                                       \
  }
EXAMINING()
EXAMINING(64)
BEFORE(int, statx, (int folder, const char* path, int flags, unsigned mask, struct statx* to),
       (folder, path, flags, mask, to), EXAMINED(folder, flags))

BEFORE(int, access, (const char* path, int mode), (path, mode), note_path(kProbed, HERE, path, 0))
BEFORE(int, eaccess, (const char* path, int mode), (path, mode), note_path(kProbed, HERE, path, 0))
BEFORE(int, euidaccess, (const char* path, int mode), (path, mode), note_path(kProbed, HERE, path, 0))
BEFORE(int, faccessat, (int folder, const char* path, int mode, int flags), (folder, path, mode, flags),
       note_path(kProbed, folder, path, flags))
BEFORE(int, chdir, (const char* path), (path), note_path(kProbed, HERE, path, 0))

// Following links

#define FOLLOWED(folder) note_path(kLink, folder, path, AT_SYMLINK_NOFOLLOW)
BEFORE(ssize_t, readlink, (const char* path, char* to, size_t size), (path, to, size), FOLLOWED(HERE))
BEFORE(ssize_t, readlinkat, (int folder, const char* path, char* to, size_t size), (folder, path, to, size),
       FOLLOWED(folder))
BEFORE(ssize_t, __readlink_chk, (const char* path, char* to, size_t size, size_t room), (path, to, size, room),
       FOLLOWED(HERE))
BEFORE(char*, __realpath_chk, (const char* path, char* to, size_t room), (path, to, room), FOLLOWED(HERE))
// Before glibc 2.36, NEXT would find an early realpath that takes no null pointer.
char* realpath(const char* path, char* to) { return __realpath_chk(path, to, PATH_MAX); }
char* canonicalize_file_name(const char* path) { return __realpath_chk(path, NULL, PATH_MAX); }

// Listing

static void note_listed_descriptor(int folder) {
  char path[PATH_MAX];
  path_of(folder, path);
  note_path(kListed, HERE, path, 0);
}

BEFORE(DIR*, opendir, (const char* path), (path), note_path(kListed, HERE, path, 0))
BEFORE(DIR*, fdopendir, (int folder), (folder), note_listed_descriptor(folder))

#define LISTING(bits)                                                                                              \
  BEFORE(int, scandir##bits,                                                                                       \
         (const char* path, struct dirent##bits*** to, int (*filter)(const struct dirent##bits*),                  \
          int (*order)(const struct dirent##bits**, const struct dirent##bits**)),                                 \
         (path, to, filter, order), note_path(kListed, HERE, path, 0))                                             \
  BEFORE(int, glob##bits, (const char* path, int flags, int (*on_error)(const char*, int), glob##bits##_t* to),    \
         (path, flags, on_error, to), note_path(kGlobbed, HERE, path, 0))                                          \
  BEFORE(int, nftw##bits, (const char* path, __nftw##bits##_func_t visit, int files, int flags),                   \
         (path, visit, files, flags), note_path(kWalked, HERE, path, 0))
LISTING()
LISTING(64)

// Changing

#define CHANGED(folder, path) \
  if (!result) note_path(kWrote, folder, path, AT_SYMLINK_NOFOLLOW)

AFTER(int, mkdir, (const char* path, mode_t mode), (path, mode), CHANGED(HERE, path))
AFTER(int, mkdirat, (int folder, const char* path, mode_t mode), (folder, path, mode), CHANGED(folder, path))
AFTER(int, rmdir, (const char* path), (path), CHANGED(HERE, path))
AFTER(int, remove, (const char* path), (path), CHANGED(HERE, path))
AFTER(int, unlink, (const char* path), (path), CHANGED(HERE, path))
AFTER(int, unlinkat, (int folder, const char* path, int flags), (folder, path, flags), CHANGED(folder, path))
AFTER(int, symlink, (const char* target, const char* path), (target, path), CHANGED(HERE, path))
AFTER(int, symlinkat, (const char* target, int folder, const char* path), (target, folder, path), CHANGED(folder, path))

// A file that gets a second name may be read under that one, so its first name counts as read.
#define RENAMED(old_folder, new_folder) \
  CHANGED(old_folder, from);            \
  CHANGED(new_folder, to);              \
  note_path(kRead, old_folder, from, 0)
#define LINKED(old_folder, new_folder) \
  CHANGED(new_folder, to);             \
  note_path(kRead, old_folder, from, 0)

AFTER(int, rename, (const char* from, const char* to), (from, to), RENAMED(HERE, HERE))
AFTER(int, renameat, (int old, const char* from, int new, const char* to), (old, from, new, to), RENAMED(old, new))
AFTER(int, renameat2, (int old, const char* from, int new, const char* to, unsigned flags), (old, from, new, to, flags),
      RENAMED(old, new))
AFTER(int, link, (const char* from, const char* to), (from, to), LINKED(HERE, HERE))
AFTER(int, linkat, (int old, const char* from, int new, const char* to, int flags), (old, from, new, to, flags),
      LINKED(old, new))
