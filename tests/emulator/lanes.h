// A GPU's lanes on the CPU: what kernels and the emulated runtime see of them.
#pragma once

#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(default)
namespace emulator {

struct Position {
  unsigned x;
};

extern Position thread, block;

void barrier();
uint64_t exchange(uint64_t bits, int source_lane);
bool any(bool predicate);
// The 16 by 16 instructions. A lane brings `depth` elements of each operand, and 4 sums.
void mfma(const float* first, const float* second, int depth, float* sums);

using Body = void(const void* arguments);

void run_grid(unsigned blocks, unsigned threads, Body* body, const void* arguments);
// Runs the kernel, or adds it to the graph that the stream is capturing.
int launch(void* stream, unsigned blocks, unsigned threads, Body* body, const void* arguments, size_t bytes);

}  // namespace emulator
#pragma GCC visibility pop
