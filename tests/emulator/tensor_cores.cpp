// sm_80's asynchronous copies, ldmatrix and mma.sync, as the PTX manual describes them.
//
// A copy spoils its destination when it starts, and lands only when it is waited for. So a stage that is read too
// early, or filled too early, gives NaN.
#include <math.h>
#include <string.h>

#include <deque>
#include <vector>

#include "lanes.h"

namespace emulator {
namespace {

struct Copy {
  uint32_t to;
  char bytes[16];
};

struct Copies {
  std::vector<Copy> open;
  std::deque<std::vector<Copy>> committed;
};

std::vector<char> shared;
Copies copies[1024];

// Lets the first lane work on what each of the warp's lanes brings.
template <class Share, class Work>
void as_a_warp(Share own, const Work& work) {
  static Share* shares[32];
  shares[thread.x % 32] = &own;
  any(false);
  if (thread.x % 32 == 0) work(shares);
  any(false);
}

}  // namespace

char* in_shared(uint32_t address) {
  if (address % 16 || address < kSharedStart || address - kSharedStart + 16 > shared.size())
    stop("an address is misaligned, or outside the shared memory");
  return &shared[address - kSharedStart];
}

void clear_shared_memory(size_t bytes, unsigned threads) {
  shared.assign(bytes, char(0xFF));
  for (unsigned i = 0; i < threads && bytes; ++i) copies[i] = {};
}

void copy_async(uint32_t to, const void* from, int bytes) {
  if (bytes && reinterpret_cast<uintptr_t>(from) % 16) stop("a copy's source is misaligned");
  Copy copy{to, {}};
  if (bytes) memmove(copy.bytes, from, bytes);  // which AddressSanitizer checks
  memset(in_shared(to), 0xFF, 16);
  copies[thread.x].open.push_back(copy);
}

void commit_copies() { copies[thread.x].committed.emplace_back().swap(copies[thread.x].open); }

void wait_for_copies(size_t pending) {
  for (auto& groups = copies[thread.x].committed; groups.size() > pending; groups.pop_front()) {
    for (const Copy& copy : groups.front()) memcpy(in_shared(copy.to), copy.bytes, 16);
  }
}

// Lane l gets elements 2 * (l % 4) and the next, of row l / 4 of each matrix.
void load_matrices(uint32_t* to, uint32_t address, bool transposes) {
  struct Share {
    uint32_t *to, address;
  };
  as_a_warp(Share{to, address}, [&](Share** lanes) {
    for (int matrix = 0; matrix < 4; ++matrix) {
      uint16_t x[8][8];
      for (int row = 0; row < 8; ++row) memcpy(x[row], in_shared(lanes[8 * matrix + row]->address), 16);
      for (int l = 0; l < 32; ++l) {
        const auto at = [&](int column) -> uint32_t { return transposes ? x[column][l / 4] : x[l / 4][column]; };
        lanes[l]->to[matrix] = at(l % 4 * 2) | at(l % 4 * 2 + 1) << 16;
      }
    }
  });
}

// m16n8k16. With g = l / 4 and c = 2 * (l % 4), register i of lane l holds A[g + 8 * (i % 2)][c + 8 * (i / 2)] and
// the next column, B[c + 8 * i][g] and the next row, or D[g + 8 * (i / 2)][c + i % 2].
void mma(float* d, const uint32_t* a, const uint32_t* b, bool is_bfloat16) {
  struct Share {
    float* d;
    const uint32_t *a, *b;
  };
  const auto widen = [&](uint16_t bits) {
    return is_bfloat16 ? __builtin_bit_cast(float, uint32_t(bits) << 16) : float(__builtin_bit_cast(_Float16, bits));
  };
  as_a_warp(Share{d, a, b}, [&](Share** lanes) {
    float left[16][16], right[16][8], sums[16][8] = {};
    for (int l = 0; l < 32; ++l) {
      for (int i = 0; i < 8; ++i) {
        const int pair = i / 2, k = l % 4 * 2 + i % 2, shift = i % 2 * 16;
        left[l / 4 + 8 * (pair % 2)][k + 8 * (pair / 2)] = widen(lanes[l]->a[pair] >> shift);
        if (pair < 2) right[k + 8 * pair][l / 4] = widen(lanes[l]->b[pair] >> shift);
      }
    }
    for (int row = 0; row < 16; ++row) {
      for (int k = 0; k < 16; ++k) {
        for (int column = 0; column < 8; ++column) sums[row][column] += left[row][k] * right[k][column];
      }
    }
    for (int l = 0; l < 32; ++l) {
      for (int i = 0; i < 4; ++i) lanes[l]->d[i] += sums[l / 4 + 8 * (i / 2)][l % 4 * 2 + i % 2];
    }
  });
}

float truncated(double value) {
  const float nearest = value;
  return fabs(nearest) > fabs(value) ? nextafterf(nearest, 0) : nearest;
}

// m16n8k8, with one element in each register. It ignores their low 13 bits, and truncates the sum as hardware does.
void mma_of_tf32(float* d, const uint32_t* a, const uint32_t* b) {
  struct Share {
    float* d;
    const uint32_t *a, *b;
  };
  const auto read = [](uint32_t bits) { return __builtin_bit_cast(float, bits & ~0x1FFFu); };
  as_a_warp(Share{d, a, b}, [&](Share** lanes) {
    double left[16][8], right[8][8];
    for (int l = 0; l < 32; ++l) {
      for (int i = 0; i < 4; ++i) left[l / 4 + 8 * (i % 2)][l % 4 + 4 * (i / 2)] = read(lanes[l]->a[i]);
      for (int i = 0; i < 2; ++i) right[l / 4][l % 4 + 4 * i] = read(lanes[l]->b[i]);
    }
    for (int l = 0; l < 32; ++l) {
      for (int i = 0; i < 4; ++i) {
        double sum = lanes[l]->d[i];
        for (int k = 0; k < 8; ++k) sum += left[l / 4 + 8 * (i / 2)][k] * right[l % 4 * 2 + i % 2][k];
        lanes[l]->d[i] = truncated(sum);
      }
    }
  });
}

// m16n8k32. As m16n8k16, with four neighbours along the depth in each register.
void mma_of_codes(float* d, const float* a, const float* b, bool has_integer_sums) {
  struct Share {
    float* d;
    const float *a, *b;
  };
  as_a_warp(Share{d, a, b}, [&](Share** lanes) {
    float left[16][32], right[32][8];
    for (int l = 0; l < 32; ++l) {
      for (int i = 0; i < 16; ++i) {
        const int four = i / 4, k = l % 4 * 4 + i % 4;
        left[l / 4 + 8 * (four % 2)][k + 16 * (four / 2)] = lanes[l]->a[i];
        if (four < 2) right[k + 16 * four][l / 4] = lanes[l]->b[i];
      }
    }
    for (int l = 0; l < 32; ++l) {
      for (int i = 0; i < 4; ++i) {
        float sum = 0, &to = lanes[l]->d[i];
        for (int k = 0; k < 32; ++k) sum += left[l / 4 + 8 * (i / 2)][k] * right[k][l % 4 * 2 + i % 2];
        to = has_integer_sums ? __builtin_bit_cast(float, __builtin_bit_cast(int32_t, to) + int32_t(sum)) : to + sum;
      }
    }
  });
}

}  // namespace emulator
