// The calls that start programs. Each program gets the observer, even if it is given an environment of its own.
#pragma once

#include <spawn.h>
#include <stdarg.h>
#include <stdlib.h>

#include "log.h"
#include "wrapping.h"

typedef char* const Words[];

static const char* own_path = "";  // of the observer, as LD_PRELOAD names it

static int note_program(const char* path) {
  struct stat status;
  const int runs = !status_at(AT_FDCWD, path, &status, 0) && S_ISREG(status.st_mode) &&
                   !syscall(SYS_faccessat, AT_FDCWD, path, X_OK);
  note_path(runs ? kExecutes : kProbed, AT_FDCWD, path, 0);
  if (runs && interpreter_end) note_name(kExportStarts, path);
  return runs;
}

static void note_program_on_path(const char* name) {
  if (strchr(name, '/')) return (void)note_program(name);
  const char* folders = find_variable(environ, "PATH");
  for (const char *start = folders ? folders : "/bin:/usr/bin", *end;; start = end + 1) {
    end = strchrnul(start, ':');
    char path[end - start + strlen(name) + 2];
    sprintf(path, "%.*s%s%s", (int)(end - start), start, end > start ? "/" : "", name);
    if (note_program(path) || !*end) return;
  }
}

static size_t count_words(char* const* words) {
  size_t count = 0;
  while (words && words[count]) ++count;
  return count;
}

static const char* other_preloads(char* const* environment) {
  const char* others = find_variable(environment, "LD_PRELOAD");
  return others ? others : "";
}

static void add_observer(char* const* given, char** result, char* preload, char* log) {
  const char* others = other_preloads(given);
  if (strstr(others, own_path)) sprintf(preload, "LD_PRELOAD=%s", others);
  else sprintf(preload, "LD_PRELOAD=%s %s", others, own_path);
  sprintf(log, LOG_VARIABLE "=%s", log_path);
  *result++ = preload;
  *result++ = log;
  for (; given && *given; ++given) {
    char* const entry[] = {*given, NULL};
    if (!find_variable(entry, "LD_PRELOAD") && !find_variable(entry, LOG_VARIABLE)) *result++ = *given;
  }
  *result = NULL;
}

// Declares `observed`, a copy of the environment that has the observer's two variables.
#define OBSERVED(environment)                                                \
  char* observed[count_words(environment) + 3];                              \
  char preload[strlen(other_preloads(environment)) + strlen(own_path) + 16]; \
  char log[sizeof LOG_VARIABLE + sizeof log_path];                           \
  add_observer(environment, observed, preload, log)

BEFORE(int, execve, (const char* path, Words words, Words given), (path, words, observed),
       OBSERVED(given); note_program(path))
BEFORE(int, execvpe, (const char* name, Words words, Words given), (name, words, observed),
       OBSERVED(given); note_program_on_path(name))
int execv(const char* path, Words words) { return execve(path, words, environ); }
int execvp(const char* name, Words words) { return execvpe(name, words, environ); }

#define SPAWNING(name, note)                                                                                    \
  BEFORE(int, name,                                                                                             \
         (pid_t* child, const char* path, const posix_spawn_file_actions_t* actions,                            \
          const posix_spawnattr_t* options, Words words, Words given),                                          \
         (child, path, actions, options, words, observed), OBSERVED(given); note(path))
SPAWNING(posix_spawn, note_program)
SPAWNING(posix_spawnp, note_program_on_path)

// Declares `words`, which has the arguments up to a null pointer, and `rest`, which goes on after that.
#define COLLECT_WORDS(first)                           \
  va_list rest;                                        \
  size_t count = 1;                                    \
  va_start(rest, first);                               \
  while (va_arg(rest, char*)) ++count;                 \
  va_end(rest);                                        \
  char* words[count + 1];                              \
  words[0] = (char*)first;                             \
  va_start(rest, first);                               \
  for (size_t i = 1; i <= count; ++i) words[i] = va_arg(rest, char*)

int execl(const char* path, const char* first, ...) {
  COLLECT_WORDS(first);
  va_end(rest);
  return execv(path, words);
}

int execlp(const char* name, const char* first, ...) {
  COLLECT_WORDS(first);
  va_end(rest);
  return execvp(name, words);
}

int execle(const char* path, const char* first, ...) {
  COLLECT_WORDS(first);
  char* const* given = va_arg(rest, char* const*);
  va_end(rest);
  return execve(path, words, given);
}

// These two start a shell in the process's own environment, from which the program may have removed the observer.
static void before_shell(void) {
  if (interpreter_end) note_name(kExportStarts, "/bin/sh");
  OBSERVED(environ);
  setenv("LD_PRELOAD", strchr(preload, '=') + 1, 1);
  setenv(LOG_VARIABLE, log_path, 1);
}

BEFORE(int, system, (const char* command), (command), before_shell())
BEFORE(FILE*, popen, (const char* command, const char* mode), (command, mode), before_shell())
