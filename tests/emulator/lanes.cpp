// One fibre for each lane, switched at barriers, shuffles and MFMA.
//
// A wave runs alone for as long as it can, and the order of the waves alternates from block to block. So a kernel
// that lacks a barrier reads what has not been written yet, or what has been overwritten already, on every run.
#include "lanes.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

// Not swapcontext, which makes a system call each time.
extern "C" void switch_fibre(void** leaving, void* entering);
asm(R"(
  .text
switch_fibre:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
)");

namespace emulator {

Position thread, block, grid_size;

namespace {

constexpr unsigned kWave = AIT_WAVE, kMostThreads = 1024;
constexpr size_t kStackBytes = (256 << 10) + 320;  // the odd part keeps the stacks in different cache sets
constexpr uint64_t kPoison = ~0ull;

enum class State { kReady, kAtBarrier, kExchanging, kVoting, kMultiplying, kDone };

struct Lane {
  void* stack;
  State state;
  uint64_t given, received;
  int source, depth;
  const float *first, *second;
  float* sums;
};

Lane lanes[kMostThreads];
void* scheduler;
Body* current_body;
const void* current_arguments;

uint64_t wait(State state) {
  Lane& lane = lanes[thread.x];
  lane.state = state;
  switch_fibre(&lane.stack, scheduler);
  return lane.received;
}

void run_lane() {
  current_body(current_arguments);
  wait(State::kDone);
}

void start(unsigned number) {
  static char* const stacks = static_cast<char*>(mmap(nullptr, kMostThreads * kStackBytes, PROT_READ | PROT_WRITE,
                                                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  void** top = reinterpret_cast<void**>(stacks + (number + 1) * kStackBytes);
  top[-1] = nullptr;
  top[-2] = reinterpret_cast<void*>(run_lane);
  lanes[number] = {top - 8, State::kReady};
}

// Lane l holds A[l % 16][depth * (l / 16) + i], B[depth * (l / 16) + i][l % 16] and D[4 * (l / 16) + i][l % 16].
void multiply(Lane* wave) {
  float a[16][16], b[16][16], d[16][16] = {};
  const int depth = wave[0].depth;
  for (int l = 0; l < 64; ++l) {
    if (wave[l].state != State::kMultiplying) stop("only a part of a wave reached an MFMA");
    for (int i = 0; i < depth; ++i) {
      a[l % 16][depth * (l / 16) + i] = wave[l].first[i];
      b[depth * (l / 16) + i][l % 16] = wave[l].second[i];
    }
  }
  for (int row = 0; row < 16; ++row) {
    for (int k = 0; k < 4 * depth; ++k) {
      for (int column = 0; column < 16; ++column) d[row][column] += a[row][k] * b[k][column];
    }
  }
  for (int l = 0; l < 64; ++l) {
    for (int i = 0; i < 4; ++i) wave[l].sums[i] += d[4 * (l / 16) + i][l % 16];
  }
}

// Completes what the wave's lanes are waiting for among themselves. Returns whether any can then go on.
bool resolve(Lane* wave) {
  bool has_vote = false, multiplies = false, goes_on = false;
  for (Lane* lane = wave; lane < wave + kWave; ++lane) {
    has_vote |= lane->state == State::kVoting && lane->given;
    multiplies |= lane->state == State::kMultiplying;
    if (lane->state == State::kExchanging)
      lane->received = wave[lane->source].state == State::kExchanging ? wave[lane->source].given : kPoison;
  }
  if (multiplies) multiply(wave);
  for (Lane* lane = wave; lane < wave + kWave; ++lane) {
    if (lane->state == State::kVoting) lane->received = has_vote;
    if (lane->state != State::kAtBarrier && lane->state != State::kDone) lane->state = State::kReady, goes_on = true;
  }
  return goes_on;
}

void run_wave(unsigned first) {
  do {
    for (thread.x = first; thread.x < first + kWave; ++thread.x) {
      if (lanes[thread.x].state == State::kReady) switch_fibre(&scheduler, lanes[thread.x].stack);
    }
  } while (resolve(lanes + first));
}

void run_block(unsigned threads) {
  for (unsigned number = 0; number < threads; ++number) start(number);
  for (unsigned waiting = threads; waiting;) {
    for (unsigned first = 0; first < threads; first += kWave) run_wave(block.x % 2 ? threads - kWave - first : first);
    waiting = 0;
    for (Lane* lane = lanes; lane < lanes + threads; ++lane) {
      if (lane->state == State::kAtBarrier) lane->state = State::kReady, ++waiting;
    }
    if (waiting && waiting < threads) stop("only a part of a block reached a barrier");
  }
}

}  // namespace

void stop(const char* reason) {
  fprintf(stderr, "emulator: %s, in block %u\n", reason, block.x);
  abort();
}

void barrier() { wait(State::kAtBarrier); }

uint64_t exchange(uint64_t bits, int source_lane) {
  if (unsigned(source_lane) >= kWave) stop("a shuffle names a lane outside the wave");
  lanes[thread.x].given = bits, lanes[thread.x].source = source_lane;
  return wait(State::kExchanging);
}

bool any(bool predicate) {
  lanes[thread.x].given = predicate;
  return wait(State::kVoting);
}

void mfma(const float* first, const float* second, int depth, float* sums) {
  Lane& lane = lanes[thread.x];
  lane.first = first, lane.second = second, lane.depth = depth, lane.sums = sums;
  wait(State::kMultiplying);
}

void run_grid(const Grid& grid, Body* body, const void* arguments) {
  const auto [blocks, threads, shared_bytes] = grid;
  if (!blocks || !threads || threads > kMostThreads || threads % kWave) stop("a grid is empty or not of whole waves");
  current_body = body, current_arguments = arguments;
  grid_size.x = blocks;
  for (block.x = 0; block.x < blocks; ++block.x) clear_shared_memory(shared_bytes, threads), run_block(threads);
}

}  // namespace emulator
