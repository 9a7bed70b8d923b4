// Preloaded into every process of an export. It logs what they ask of the system, so a later build knows what to check.
#define _GNU_SOURCE
#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS

#include <link.h>
#include <sys/auxv.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "files.h"
#include "programs.h"

char* getenv(const char* name) {
  note_name(kVariable, name);
  return find_variable(environ, name);
}

char* secure_getenv(const char* name) { return getauxval(AT_SECURE) ? NULL : getenv(name); }

static void note_connection(const struct sockaddr* address, socklen_t size, int result) {
  if (result && errno != EINPROGRESS) return;
  if (address->sa_family == AF_INET || address->sa_family == AF_INET6) note_name(kConnected, "");
  if (address->sa_family != AF_UNIX) return;
  char path[sizeof(struct sockaddr_un)] = "";
  memcpy(path, ((const struct sockaddr_un*)address)->sun_path, MIN(size, sizeof path) - sizeof(sa_family_t));
  if (!*path) *path = '@';  // an abstract name
  note_name(kConnected, path);
}

AFTER(int, connect, (int socket, __CONST_SOCKADDR_ARG address, socklen_t size), (socket, address, size),
      note_connection(address.__sockaddr__, size, result))

// The dynamic loader opens shared libraries by itself, so its list is read when a program starts and when it ends.
// dl_iterate_phdr would take a lock, which another thread may have held at a fork.
__attribute__((destructor)) static void note_libraries(void) {
  for (const struct link_map* library = _r_debug.r_map; library; library = library->l_next) {
    if (strchr(library->l_name, '/')) note_path(kLibrary, AT_FDCWD, library->l_name, 0);
  }
}

__attribute__((constructor)) static void start(void) {
  const int error = errno;
  Dl_info own;
  if (dladdr(&own_path, &own)) own_path = own.dli_fname;
  keep_log_open();
  note_path(kStarted, AT_FDCWD, (const char*)getauxval(AT_EXECFN), 0);
  note_libraries();
  errno = error;
}

void _exit(int status) {
  note_libraries();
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
