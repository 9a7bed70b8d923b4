// Shares one pass over many bytes, such as a model's weights, among short-lived threads.
#pragma once

#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>

#include <atomic>

#include "runtime/cores.h"

namespace ait {

class Pieces {
 public:
  static constexpr size_t kBytes = 2 << 20;            // of each but the last
  static constexpr size_t kBytesPerThread = 32 << 20;  // with less, a thread costs about as much as it saves
  static constexpr int kMostThreads = 16;              // which use up the memory's bandwidth

  struct Piece {
    size_t offset, size;
    explicit operator bool() const { return size; }
  };

  explicit Pieces(size_t total)
      : total_(total),
        threads_(total < 2 * kBytesPerThread
                     ? 1
                     : std::min<size_t>(total / kBytesPerThread, std::min(cores::available(), kMostThreads))) {}

  int threads() const { return threads_; }

  // An empty one when none is left.
  Piece take() {
    const size_t offset = next_.fetch_add(kBytes);
    return {offset, offset < total_ ? std::min(kBytes, total_ - offset) : 0};
  }

  void abandon() { next_ = total_; }

  // Calls `work`, which takes pieces until none is left, on this thread and on the others that can be started.
  template <class Work>
  void share(Work work) {
    const auto start = [](void* function) -> void* {
      (*static_cast<Work*>(function))();
      return nullptr;
    };
    pthread_t others[kMostThreads];
    int started = 0;
    sigset_t all, before;  // the program's signals are for its own threads
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    while (started < threads_ - 1 && !pthread_create(&others[started], nullptr, start, &work)) ++started;
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    work();
    for (int i = 0; i < started; ++i) pthread_join(others[i], nullptr);
  }

 private:
  const size_t total_;
  const int threads_;
  std::atomic<size_t> next_{0};
};

// Maps a stretch of a file's pages with one system call, in place of a fault for every few of them.
inline void populate(const char* data, size_t size) {
  constexpr int kPopulateRead = 22;  // MADV_POPULATE_READ, which Linux before 5.14 refuses and older headers lack
  const uintptr_t address = reinterpret_cast<uintptr_t>(data), in_page = address % sysconf(_SC_PAGESIZE);
  madvise(reinterpret_cast<void*>(address - in_page), in_page + size, kPopulateRead);
}

}  // namespace ait
