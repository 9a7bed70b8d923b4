// A GPU's lanes on the CPU: what kernels and the emulated runtime see of them.
#pragma once

#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(default)
namespace emulator {

struct Position {
  unsigned x;
};

extern Position thread, block, grid_size;

void barrier();
uint64_t exchange(uint64_t bits, int source_lane);
bool any(bool predicate);
// The 16 by 16 instructions. A lane brings `depth` elements of each operand, and 4 sums.
void mfma(const float* first, const float* second, int depth, float* sums);

[[noreturn]] void stop(const char* reason);

// CUDA's dynamic shared memory and tensor cores.
constexpr uint32_t kSharedStart = 1024;
void clear_shared_memory(size_t bytes, unsigned threads);
char* in_shared(uint32_t address);
void copy_async(uint32_t to, const void* from, int bytes);
void commit_copies();
void wait_for_copies(size_t pending);
void load_matrices(uint32_t* to, uint32_t address, bool transposes);
void mma(float* d, const uint32_t* a, const uint32_t* b, bool is_bfloat16);
void mma_of_tf32(float* d, const uint32_t* a, const uint32_t* b);
float truncated(double value);
void mma_of_codes(float* d, const float* a, const float* b, bool has_integer_sums);

struct Grid {
  unsigned blocks, threads;
  size_t shared_bytes;
};

using Body = void(const void* arguments);

void run_grid(const Grid& grid, Body* body, const void* arguments);
// Runs the kernel, or adds it to the graph that the stream is capturing.
int launch(void* stream, const Grid& grid, Body* body, const void* arguments, size_t bytes);

}  // namespace emulator
#pragma GCC visibility pop
