// Pointwise kernels, and kernels with reductions over each row.
#pragma once

#include "cpu/context.h"
#include "kernels/reductions.h"

namespace ait {

// gcc vectorises no loop in which a choice hangs on a bool from outside it. So that is hidden in a mask.
AIT_INLINE uint32_t mask_of(bool condition) {
  uint32_t mask = -uint32_t(condition);
  asm("" : "+r"(mask));
  return mask;
}

AIT_INLINE float blend(uint32_t mask, float chosen, float other) {
  return bit_cast<float>((bit_cast<uint32_t>(chosen) & mask) | (bit_cast<uint32_t>(other) & ~mask));
}

// gcc turns a clamp between constants into nine comparisons and blends, and one between variables into two instructions.
AIT_INLINE float hidden(float constant) {
  uint32_t bits = bit_cast<uint32_t>(constant);
  asm("" : "+r"(bits));
  return bit_cast<float>(bits);
}

AIT_INLINE float at_least(float bound, float x) { return bound > x ? bound : x; }
AIT_INLINE float at_most(float bound, float x) { return bound < x ? bound : x; }

// The order of the additions depends on the length alone, never on the threads.
template <class Kind, class T, int kLanes = 32, class Element>
AIT_INLINE T reduce_row(int64_t length, const Element& element) {
  constexpr int kBlock = 4096;  // summing by blocks keeps the rounding error of a long row small
  const T start = Kind::template start<T>();
  Total<T> result = start;
  for (int64_t block = 0; block < length; block += kBlock) {
    const int64_t end = index_min<int64_t>(block + kBlock, length);
    T lanes[kLanes];
    for (T& lane : lanes) lane = start;
    int64_t column = block;
    for (; column + kLanes <= end; column += kLanes) {
#pragma omp simd
      for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = Kind::combine(lanes[lane], T(element(column + lane)));
    }
#pragma omp simd
    for (int64_t lane = 0; lane < end - column; ++lane)
      lanes[lane] = Kind::combine(lanes[lane], T(element(column + lane)));
#pragma GCC unroll 6
    for (int half = kLanes / 2; half; half /= 2) {
      for (int lane = 0; lane < half; ++lane) lanes[lane] = Kind::combine(lanes[lane], lanes[lane + half]);
    }
    result = Kind::combine(result, Total<T>(lanes[0]));
  }
  return T(result);
}

constexpr int64_t kGrain = 8192;  // elements that are worth a task
constexpr int kMostColumns = 512;  // that an epilogue is given at once

template <class Op, class Function>
void for_row_ranges(const Context& context, const Op& shared, const Function& function) {
  const int64_t rows = shared.rows();
  const int64_t tasks = index_min(index_min(rows, 1 + rows * shared.columns() / kGrain), int64_t(context.threads) * 4);
  parallel_for(context, tasks, [&](int64_t task, float*) {
    const Op op = shared;  // a local copy, which no store can alias
    function(op, rows * task / tasks, rows * (task + 1) / tasks);
  });
}

template <class Op>
int loop(const Context& context, const Op& shared) {
  const int64_t rows = shared.rows(), columns = shared.columns();
  const int64_t pieces = Op::kWholeRows ? 1 : ceil_div(columns, kGrain);
  const int64_t spans = rows * pieces;
  const int64_t tasks = index_min(index_min(spans, 1 + rows * columns / kGrain), int64_t(context.threads) * 8);
  parallel_for(context, tasks, [&](int64_t task, float*) {
    const Op op = shared;  // a local copy, which no store can alias
    for (int64_t span = spans * task / tasks, last = spans * (task + 1) / tasks; span < last; ++span) {
      const int64_t begin = span % pieces * kGrain;
      op.span(span / pieces, begin, Op::kWholeRows ? op.columns() : index_min(begin + kGrain, op.columns()));
    }
  });
  return 0;
}

}  // namespace ait
