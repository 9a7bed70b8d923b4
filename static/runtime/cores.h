// How many cores this process can keep busy. aitbuild/support/cores.py counts them in the same way.
#pragma once

#include <inttypes.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <algorithm>

namespace ait::cores {

constexpr int64_t kUnlimited = INT64_MAX;

// A text file's lines, without their ends. A file that cannot be read has none.
class Lines {
 public:
  Lines(const char* folder, const char* name) {
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_MAX) file_ = fopen(path, "re");
  }
  Lines(const Lines&) = delete;

  ~Lines() {
    if (file_) fclose(file_);
    free(line_);
  }

  // Null at the end. It is valid until the next call.
  char* next() {
    if (!file_ || getline(&line_, &capacity_, file_) < 0) return nullptr;
    line_[strcspn(line_, "\n")] = 0;
    return line_;
  }

 private:
  FILE* file_ = nullptr;
  char* line_ = nullptr;
  size_t capacity_ = 0;
};

inline bool lists_cpu(char* names) {
  while (const char* name = strsep(&names, ",")) {
    if (!strcmp(name, "cpu")) return true;
  }
  return false;
}

// The kernel writes a space in a path as \040.
inline char* unescape(char* path) {
  char* to = path;
  for (const char* from = path; *from; ++to) {
    unsigned code;
    const bool is_escape = *from == '\\' && strspn(from + 1, "01234567") >= 3 && sscanf(from + 1, "%3o", &code) == 1;
    *to = is_escape ? char(code) : *from;
    from += is_escape ? 4 : 1;
  }
  *to = 0;
  return path;
}

// In whole cores. Version 2 of control groups writes no limit as "max", and version 1 as -1.
inline int64_t quota_of(const char* folder) {
  int64_t quota = -1, period = 0;
  const auto read = [&](const char* name, int64_t* first, int64_t* second) {
    Lines lines(folder, name);
    if (const char* line = lines.next()) sscanf(line, "%" SCNd64 " %" SCNd64, first, second);
  };
  int64_t unused;
  read("cpu.max", &quota, &period);
  read("cpu.cfs_quota_us", &quota, &unused);
  read("cpu.cfs_period_us", &period, &unused);
  return quota >= 0 && period > 0 ? quota / period : kUnlimited;
}

// The quotas of a group's ancestors apply too. A container's mount may show only what lies under `root`.
inline int64_t least_quota(const char* group, const char* root, const char* mount_point) {
  const size_t hidden = strcmp(root, "/") ? strlen(root) : 0;
  if (strncmp(group, root, hidden) || (group[hidden] && group[hidden] != '/')) return kUnlimited;
  if (!strncmp(group + hidden, "/../", 4) || !strcmp(group + hidden, "/..")) return kUnlimited;
  char folder[PATH_MAX];
  if (snprintf(folder, sizeof folder, "%s%s", mount_point, group + hidden) >= PATH_MAX) return kUnlimited;
  int64_t least = quota_of(folder);
  while (char* last_slash = strrchr(folder + strlen(mount_point), '/')) {
    *last_slash = 0;
    least = std::min(least, quota_of(folder));
  }
  return least;
}

// Looks under each mount of the hierarchy, whose file system has the type `wanted`.
inline int64_t quota_in_hierarchy(const char* process, const char* wanted, const char* group) {
  int64_t least = kUnlimited;
  for (Lines mounts(process, "mountinfo"); char* line = mounts.next();) {
    // A line is: three numbers, root, mount point, more fields, "-", type, source, options.
    char* ending = strstr(line, " - ");
    if (!ending) continue;
    *ending = 0;
    ending += strlen(" - ");
    for (int field = 0; field < 3; ++field) strsep(&line, " ");
    char *root = strsep(&line, " "), *mount_point = strsep(&line, " ");
    const char* type = strsep(&ending, " ");
    strsep(&ending, " ");
    if (!mount_point || strcmp(type, wanted) || (!strcmp(type, "cgroup") && !lists_cpu(ending))) continue;
    least = std::min(least, least_quota(group, unescape(root), unescape(mount_point)));
  }
  return least;
}

inline int64_t quota(const char* process) {
  int64_t least = kUnlimited;
  for (Lines groups(process, "cgroup"); char* line = groups.next();) {
    strsep(&line, ":");  // a line is number:controllers:path, and version 2 lists no controllers
    char* controllers = strsep(&line, ":");
    if (!line) continue;
    const char* type = !*controllers ? "cgroup2" : lists_cpu(controllers) ? "cgroup" : nullptr;
    if (type) least = std::min(least, quota_in_hierarchy(process, type, line));
  }
  return least;
}

inline int64_t allowed() {
  cpu_set_t sets[8];  // the kernel refuses a mask that is too short for the machine, and one set holds 1024 cores
  return sched_getaffinity(0, sizeof sets, sets) ? sysconf(_SC_NPROCESSORS_ONLN) : CPU_COUNT_S(sizeof sets, sets);
}

// Those that it may run on, or fewer where a control group limits its CPU time, as a container's does.
inline int available() { return std::max<int64_t>(std::min(allowed(), quota("/proc/self")), 1); }

}  // namespace ait::cores
