// Prints the most float operations, and bytes read from memory, that some threads of this CPU manage in a second.
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <thread>
#include <vector>

using Vector = float __attribute__((vector_size(__BIGGEST_ALIGNMENT__)));
constexpr int kLanes = sizeof(Vector) / 4, kChains = 12, kStreams = 4;
constexpr long kSteps = 20'000'000, kBytes = 512 << 20;

template <class Work>
double least_seconds(int threads, const Work& work) {
  double least = 1e9;
  for (int round = 0; round < 9; ++round) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::thread> running;
    for (int i = 0; i < threads; ++i) running.emplace_back(work, i);
    for (std::thread& thread : running) thread.join();
    least = std::min(least, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return least;
}

int main(int, char** words) {
  const int threads = atoi(words[1]);
  volatile float factor = 0.5f, sink;
  const double arithmetic = least_seconds(threads, [&](int) {
    Vector sums[kChains];
    const Vector x = Vector{} + factor;
    for (int i = 0; i < kChains; ++i) sums[i] = x + float(i);
    for (long step = 0; step < kSteps; ++step) {
#pragma GCC unroll 12
      for (Vector& sum : sums) sum = sum * x + x;
    }
    for (Vector& sum : sums) sink = sum[0];
  });

  char* memory = static_cast<char*>(aligned_alloc(2 << 20, kBytes));
  madvise(memory, kBytes, MADV_HUGEPAGE);
  for (long i = 0; i < kBytes / 4; ++i) reinterpret_cast<float*>(memory)[i] = i;  // a virtual machine may share pages of zeros
  const long count = kBytes / sizeof(Vector) / threads / kStreams;
  const double reading = least_seconds(threads, [&](int thread) {
    const Vector* from = reinterpret_cast<Vector*>(memory) + thread * kStreams * count;
    Vector sums[kStreams] = {};
    for (long i = 0; i < count; ++i) {
      for (int stream = 0; stream < kStreams; ++stream) sums[stream] += from[stream * count + i];
    }
    for (Vector& sum : sums) sink = sum[0];
  });
  printf("%g %g\n", 2. * kLanes * kChains * kSteps * threads / arithmetic, kBytes / reading);
}
