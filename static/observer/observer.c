// Preloaded into every process of an export. It logs what they ask of the system, so a later build knows what to check.
#define _GNU_SOURCE
#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS

#include <link.h>
#include <sys/auxv.h>
#include <sys/socket.h>

#include "files.h"
#include "programs.h"

static pid_t own_process;

char* getenv(const char* name) {
  note_name(kVariable, name);
  return find_variable(environ, name);
}

char* secure_getenv(const char* name) { return getauxval(AT_SECURE) ? NULL : getenv(name); }

static void note_connection(const struct sockaddr* address, int result) {
  const int is_made = !result || errno == EINPROGRESS;
  if (is_made && (address->sa_family == AF_INET || address->sa_family == AF_INET6)) note_name(kConnected, "");
}

AFTER(int, connect, (int socket, __CONST_SOCKADDR_ARG address, socklen_t size), (socket, address, size),
      note_connection(address.__sockaddr__, result))

// The dynamic loader opens shared libraries by itself, so it is asked for them when a program starts and when it ends.
static int note_library(struct dl_phdr_info* library, size_t size, void* unused) {
  if (strchr(library->dlpi_name, '/')) note_path(kLibrary, AT_FDCWD, library->dlpi_name, 0);
  return 0;
}

__attribute__((constructor)) static void start(void) {
  const int error = errno;
  Dl_info own;
  if (dladdr(&own_process, &own)) own_path = own.dli_fname;
  own_process = getpid();
  keep_log_open();
  note_path(kStarted, AT_FDCWD, (const char*)getauxval(AT_EXECFN), 0);
  dl_iterate_phdr(note_library, NULL);
  errno = error;
}

__attribute__((destructor)) static void finish(void) {
  if (getpid() == own_process) dl_iterate_phdr(note_library, NULL);  // after a fork, the loader's lock may be held
}

void _exit(int status) {
  finish();
  for (;;) syscall(SYS_exit_group, status);
}

static int find_interpreter(struct dl_phdr_info* library, size_t size, void* function) {
  for (const ElfW(Phdr)* segment = library->dlpi_phdr; segment < library->dlpi_phdr + library->dlpi_phnum; ++segment) {
    const uintptr_t start = library->dlpi_addr + segment->p_vaddr, end = start + segment->p_memsz;
    if (segment->p_type == PT_LOAD && start <= (uintptr_t)function && (uintptr_t)function < end)
      interpreter_start = start, interpreter_end = end;
  }
  return 0;
}

// Python calls this, with any one of its own functions, once it reports its own use of files' sizes and times.
void ait_observer_set_interpreter(void* function) { dl_iterate_phdr(find_interpreter, function); }
