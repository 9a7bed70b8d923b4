// The innermost matmul loop: rows of A, read in place, against one panel of B.
#pragma once

#include <stdint.h>

namespace ait {

constexpr int kStepsPerPrefetch = 4;

struct PanelProduct {
  const float* a;
  int64_t a_stride;
  const float* b;  // [depth][AIT_PANEL]
  float* sums;     // up to a whole panel's width is written
  int64_t sums_stride;
  int64_t rows, columns, depth;
  bool adds;  // to what `sums` holds
  // If set, it is given each tile's sums as soon as they are complete.
  void (*finish)(const void* closure, int64_t row, int64_t rows, float* sums) = nullptr;
  const void* closure = nullptr;
};

// `next` is the part of B that comes after this one: it is fetched from memory while this one is used.
void multiply_panel(const PanelProduct& product, const void* next = nullptr, int64_t next_bytes = 0);

}  // namespace ait
