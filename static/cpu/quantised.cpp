// Quantised weights are widened in registers for few rows, and a slice of a panel at a time for many.
#include "cpu/coded_panel.h"
#include "cpu/nibbles.h"
#include "cpu/streaming.h"

namespace ait {
namespace {

template <class T>
void copy_rows(const Matmul& matmul, const Block& block, float* to, int64_t stride) {
  const T* from = static_cast<const T*>(matmul.a.start(matmul.op, block.batch)) + block.row * matmul.a.stride + block.column;
  for (int64_t row = 0; row < block.rows; ++row, from += matmul.a.stride, to += stride) {
#pragma omp simd
    for (int64_t k = 0; k < block.columns; ++k) to[k] = from[k];
  }
}

void widen_codes(const Matmul& matmul, const Panels& panels, int64_t, int64_t column, int64_t first, int64_t steps, float* to) {
  with_panel(matmul, panels, column, [&](const auto panel) {
    constexpr int kUnit = decltype(panel)::kUnit;
    for (int64_t k = first, run = k / panel.run_length(); k < first + steps; ++run) {
      const int64_t end = index_min(first + steps, (run + 1) * panel.run_length());
      for (int place = 0; place < kPanel; place += kVectorLanes) {
        const Vector scales = panel.scaled(Vector{} + 1.f, run, place);
        for (int64_t unit = k; unit < end; unit += kUnit) {
#pragma GCC unroll 8
          for (int step = 0; step < kUnit; ++step) put(to + (unit - first + step) * kPanel + place, panel.at(run, unit, step, place) * scales);
        }
      }
      k = end;
    }
  });
}

// The rows are first copied, as floats and with the zeros that meet the codes' padding.
void stream_coded_block(const Matmul& matmul, const Panels& panels, const Block& block, const char*, float* scratch) {
  constexpr int64_t kSumsStride = kMostColumns + kGap;
  float* a = scratch + kMostStreamedRows * kSumsStride;
  const Block rows{block.batch, block.row, block.rows, 0, matmul.depth};
  if (matmul.codes->has_int8_activations) copy_rows<int8_t>(matmul, rows, a, panels.depth);
  else copy_rows<float>(matmul, rows, a, panels.depth);
  for (int64_t row = 0; row < block.rows; ++row) {
    for (int64_t k = matmul.depth; k < panels.depth; ++k) a[row * panels.depth + k] = 0.f;
  }
  const StreamedRows work{a, panels.depth, block.rows, panels.depth, scratch, kSumsStride};
  const Codes& codes = *matmul.codes;
  float* sums = a + block.rows * panels.depth;
  const bool has_short_runs = codes.group && codes.group <= kLongestNibbleRun;
  if (codes.format == Format::kInt4 && has_short_runs && prepare_for_nibbles(a, block.rows, panels.depth, codes.group, sums)) {
    if (codes.zeros) stream_block(matmul, block, work, [&](int64_t column) { return NibblePanel<true>(matmul, panels, column, sums); });
    else stream_block(matmul, block, work, [&](int64_t column) { return NibblePanel<false>(matmul, panels, column, sums); });
    return;
  }
  with_panel(matmul, panels, 0, [&](auto first) {
    stream_block(matmul, block, work, [&](int64_t column) { return decltype(first)(matmul, panels, column); });
  });
}

}  // namespace

void run_quantised(const Context& context, const Matmul& given) {
  const Panels panels{ceil_div(given.depth, kDepthMultiple) * kDepthMultiple, given.codes->format == Format::kInt4 ? 4 : 8, widen_codes};
  const bool has_codes = given.codes->has_int8_activations;
  if (BlockProduct* product = has_codes ? integer_product(given) : nullptr) return run_blocks(context, given, panels, product);
  if (given.rows <= kMostStreamedRows && kMostStreamedRows * panels.depth <= kScratchFloats / 2)
    return run_blocks(context, given, panels, stream_coded_block);
  Matmul widening = given;
  if (has_codes) widening.gather_a = copy_rows<int8_t>;
  run_blocks(context, widening, panels, multiply_block);
}

}  // namespace ait
