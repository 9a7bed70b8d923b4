// A matmul by quantised weights. Its main loops are in quantised.cpp, which only a library that needs them has.
//
// The codes are packed in panels of words, as [panel][word][kPanel], and the scales and zeros as [panel][group][kPanel].
#pragma once

#include "cpu/anchors.h"
#include "kernels/coding.h"

namespace ait {

struct Codes {
  Format format;
  int64_t group;  // 0 if there are no scales
  const void* scales;
  FloatType scale_type;
  const int8_t* zeros;  // or null
  bool has_int8_activations;
};

void run_quantised(const Context& context, const Matmul& matmul);

template <class Op>
int quantised_matmul(const Context& context, const Op& op) {
  using Weights = typename Op::Weights;
  const Column<Weights> first = op.column(0);
  const Codes codes{Weights::kFormat, Weights::kGroup, first.scales, kFloatType<typename Weights::Scale>, first.zeros,
                    std::is_same_v<typename Op::A, int8_t>};
  Matmul matmul = matmul_of(op);
  matmul.codes = &codes;
  run_quantised(context, matmul);
  return 0;
}

}  // namespace ait
