#include <chrono>

#include "probe/stopwatch.h"

double probe::seconds_of(const std::function<void()>& start_work) {
  const auto start = std::chrono::steady_clock::now();
  start_work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}
