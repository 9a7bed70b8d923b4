// One thread draws each row's token.
#pragma once

#include "cpu/loop.h"
#include "kernels/sampling.h"

namespace ait {

template <class Op>
struct OneThread {
  static constexpr int kLanes = 32;

  const Op& op;
  const int64_t row;

  AIT_INLINE OneThread(const Op& op, int64_t row) : op(op), row(row) {}

  // It passes over the blocks in which no column matters, as is true of most.
  template <class Matters, class Function>
  AIT_INLINE void in_lanes(const Matters& matters, const Function& function) const {
    const int64_t columns = op.columns();
    int64_t first = 0;
    for (; first + kLanes <= columns; first += kLanes) {
      int any = 0;
#pragma omp simd reduction(| : any)
      for (int lane = 0; lane < kLanes; ++lane) any |= matters(op.logit(row, first + lane));
      if (!any) continue;
#pragma omp simd
      for (int lane = 0; lane < kLanes; ++lane) function(lane, first + lane);
    }
    for (int lane = 0; first + lane < columns; ++lane) function(lane, first + lane);
  }

  template <class Matters, class Value>
  __attribute__((flatten)) Best best(const Matters& matters, const Value& value_at) const {
    float values[kLanes];
    int32_t places[kLanes] = {};
    for (float& value : values) value = -AIT_INFINITY;
    in_lanes(matters, [&](int lane, int64_t column) {
      const float value = value_at(column);
      const bool is_better = value > values[lane];
      places[lane] = is_better ? int32_t(column) : places[lane];
      values[lane] = is_better ? value : values[lane];
    });
    Best found{values[0], places[0]};
    for (int lane = 1; lane < kLanes; ++lane) {
      if (values[lane] > found.value || (values[lane] == found.value && places[lane] < found.column)) found = {values[lane], places[lane]};
    }
    return found;
  }

  template <class Matters, class Part>
  __attribute__((flatten)) Tally tally(const Matters& matters, const Part& part_at) const {
    float counts[kLanes] = {}, masses[kLanes] = {};
    in_lanes(matters, [&](int lane, int64_t column) {
      const auto [count, mass] = part_at(column);
      counts[lane] += count, masses[lane] += mass;
    });
    Tally total{0.f, 0.f};
    for (int lane = 0; lane < kLanes; ++lane) total.count += counts[lane], total.mass += masses[lane];
    return total;
  }

  Best peak(float) const { return best([](float) { return true; }, [&](int64_t column) { return op.logit(row, column); }); }
  float below_first(float, float, float) const { return -AIT_INFINITY; }
};

template <class Op>
int sample(const Context& context, const Op& shared) {
  for_row_ranges(context, shared, [](const Op& op, int64_t first, int64_t end) {
    for (int64_t row = first; row < end; ++row) op.tokens()[row] = Sampler<Op, OneThread<Op>>(op, row).draw();
  });
  return 0;
}

}  // namespace ait
