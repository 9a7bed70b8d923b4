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
class ThreadPool {
 public:
  ThreadPool(int threads, float* scratch) : scratch_(scratch), workers_(new (std::nothrow) pthread_t[threads]) {
    sigset_t all, before;  // the program's signals are for its own threads
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    while (workers_ && started_ < threads - 1 && !pthread_create(&workers_[started_], nullptr, work, this)) ++started_;
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }

  ~ThreadPool() {
    if (getpid() != owner_) return;
    stopping_ = true;
    wake();
    for (int i = 0; i < started_; ++i) pthread_join(workers_[i], nullptr);
  }

  int threads() const { return started_ + 1; }

  void run(int64_t count, Task* task, const void* closure) {
    if (count == 1 || !started_) {
      for (int64_t number = 0; number < count; ++number) task(closure, number, scratch_);
      return;
    }
    task_ = task, closure_ = closure, count_ = count;
    unfinished_.store(count, std::memory_order_relaxed);
    unclaimed_ = count;
    if (sleepers_) wake();
    drain(scratch_);
    for (int spins = 0; unfinished_.load(std::memory_order_acquire); ++spins) relax(spins);
  }

 private:
  static constexpr std::chrono::microseconds kSpinTime{500};

  static void relax(int spins) {
    if (spins % 256 == 255) sched_yield();  // the thread that we wait for may need this core
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
  }

  static void* work(void* argument) {
    ThreadPool& pool = *static_cast<ThreadPool*>(argument);
    float* scratch = pool.scratch_ + ++pool.numbered_ * kScratchFloats;
    while (!pool.stopping_) {
      pool.drain(scratch);
      pool.wait_for_work();
    }
    return nullptr;
  }

  // The job's fields are read only after a task is claimed, and cannot change until it is finished.
  void drain(float* scratch) {
    for (int64_t left = unclaimed_.load(std::memory_order_relaxed); left > 0;) {
      if (!unclaimed_.compare_exchange_weak(left, left - 1, std::memory_order_acquire)) continue;
      task_(closure_, count_ - left, scratch);
      unfinished_.fetch_sub(1, std::memory_order_release);
      left = unclaimed_.load(std::memory_order_relaxed);
    }
  }

  void wait_for_work() {
    const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
    for (int spins = 1; spins % 64 || std::chrono::steady_clock::now() < deadline; ++spins) {
      if (unclaimed_.load(std::memory_order_relaxed) > 0 || stopping_) return;
      relax(spins);
    }
    const uint32_t seen = wakeups_;
    ++sleepers_;
    if (unclaimed_ <= 0 && !stopping_) syscall(SYS_futex, &wakeups_, FUTEX_WAIT_PRIVATE, seen, nullptr, nullptr, 0);
    --sleepers_;
  }

  void wake() {
    ++wakeups_;
    syscall(SYS_futex, &wakeups_, FUTEX_WAKE_PRIVATE, INT_MAX, nullptr, nullptr, 0);
  }

  float* const scratch_;
  const std::unique_ptr<pthread_t[]> workers_;
  const pid_t owner_ = getpid();
  int started_ = 0;
  std::atomic<int> numbered_{0}, sleepers_{0};
  std::atomic<uint32_t> wakeups_{0};
  std::atomic<bool> stopping_{false};
  Task* task_ = nullptr;
  const void* closure_ = nullptr;
  int64_t count_ = 0;
  alignas(64) std::atomic<int64_t> unclaimed_{0};
  alignas(64) std::atomic<int64_t> unfinished_{0};
};

}  // namespace ait
