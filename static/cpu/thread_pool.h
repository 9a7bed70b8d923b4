// Threads that spin briefly between kernels and sleep when the session is idle.
#pragma once

#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <memory>
#include <new>

#include "cpu/context.h"

namespace ait {

// The caller works too, and waits for tasks rather than for threads. So a call ends even if no
// worker ever wakes, as in a forked child.
//
// Each thread begins with its own run of neighbouring tasks, so that one task can prefetch for the next and a
// thread meets the rows that it wrote last. Then it takes tasks from the ends of the others' runs.
class ThreadPool {
 public:
  ThreadPool(int threads, float* scratch)
      : scratch_(scratch), capacity_(threads), members_(new (std::nothrow) Member[threads]) {
    sigset_t all, before;  // the program's signals are for its own threads
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    while (members_ && started_ < threads - 1 && !pthread_create(&members_[started_ + 1].thread, nullptr, work, this))
      ++started_;
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }

  ~ThreadPool() {
    if (getpid() != owner_) return;
    stopping_ = true;
    wake();
    for (int i = 1; i <= started_; ++i) pthread_join(members_[i].thread, nullptr);
  }

  int threads() const { return started_ + 1; }

  void run(int64_t count, Task* task, const void* closure) {
    if (count == 1 || !started_) {
      for (int64_t number = 0; number < count; ++number) task(closure, number, scratch_);
      return;
    }
    task_ = task, closure_ = closure;
    for (first_ = 0; first_ < count; first_ += kMostTasks) {
      const int64_t part = index_min(count - first_, kMostTasks);
      unfinished_.store(part, std::memory_order_relaxed);
      for (int i = 0; i < threads(); ++i) {
        const Run run{uint32_t(ceil_div(part * i, threads())), uint32_t(ceil_div(part * (i + 1), threads()))};
        members_[i].unclaimed.store(run, std::memory_order_release);
      }
      ++jobs_;
      if (sleepers_) wake();
      drain(0);
      for (int spins = 0; unfinished_.load(std::memory_order_acquire); ++spins) relax(spins);
    }
  }

 private:
  static constexpr std::chrono::microseconds kSpinTime{500};
  static constexpr int64_t kMostTasks = UINT32_MAX;

  struct alignas(8) Run {
    uint32_t begin, end;
  };

  struct alignas(64) Member {
    std::atomic<Run> unclaimed{Run{}};
    pthread_t thread;
  };

  static void relax(int spins) {
    if (spins % 256 == 255) sched_yield();  // the thread that we wait for may need this core
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
  }

  static void* work(void* argument) {
    ThreadPool& pool = *static_cast<ThreadPool*>(argument);
    const int member = ++pool.numbered_;
    while (!pool.stopping_) {
      const uint32_t job = pool.jobs_;
      pool.drain(member);
      pool.wait_for_job_after(job);
    }
    return nullptr;
  }

  // The job's fields are read only after a task is claimed, and cannot change until it is reported as finished.
  void drain(int member) {
    int64_t done = 0;
    for (int i = 0; i < capacity_; ++i) {
      std::atomic<Run>& unclaimed = members_[(member + i) % capacity_].unclaimed;
      for (Run run = unclaimed.load(std::memory_order_relaxed); run.begin < run.end;) {
        const Run rest = i ? Run{run.begin, run.end - 1} : Run{run.begin + 1, run.end};
        if (!unclaimed.compare_exchange_weak(run, rest, std::memory_order_acquire)) continue;
        task_(closure_, first_ + (i ? rest.end : run.begin), scratch_ + member * kScratchFloats);
        ++done, run = rest;
      }
    }
    if (done) unfinished_.fetch_sub(done, std::memory_order_release);
  }

  void wait_for_job_after(uint32_t job) {
    const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
    for (int spins = 1; spins % 64 || std::chrono::steady_clock::now() < deadline; ++spins) {
      if (jobs_.load(std::memory_order_relaxed) != job || stopping_) return;
      relax(spins);
    }
    const uint32_t seen = wakeups_;
    ++sleepers_;
    if (jobs_ == job && !stopping_) syscall(SYS_futex, &wakeups_, FUTEX_WAIT_PRIVATE, seen, nullptr, nullptr, 0);
    --sleepers_;
  }

  void wake() {
    ++wakeups_;
    syscall(SYS_futex, &wakeups_, FUTEX_WAKE_PRIVATE, INT_MAX, nullptr, nullptr, 0);
  }

  float* const scratch_;
  const int capacity_;
  const std::unique_ptr<Member[]> members_;  // the caller first
  const pid_t owner_ = getpid();
  int started_ = 0;
  std::atomic<int> numbered_{0}, sleepers_{0};
  std::atomic<uint32_t> wakeups_{0};
  std::atomic<bool> stopping_{false};
  Task* task_ = nullptr;
  const void* closure_ = nullptr;
  int64_t first_ = 0;
  alignas(64) std::atomic<uint32_t> jobs_{0};
  alignas(64) std::atomic<int64_t> unfinished_{0};
};

}  // namespace ait
