// Reads one panel of quantised weights, a vector of columns at a time.
#pragma once

#include "cpu/matmul.h"
#include "cpu/quantised.h"
#include "cpu/widening.h"

namespace ait {

typedef uint32_t Words __attribute__((vector_size(AIT_VECTOR_BYTES), aligned(4), may_alias));

template <Format kFormat, bool kHasZeros>
class CodedPanel {
 public:
  static constexpr int kBits = kFormat == Format::kInt4 ? 4 : 8, kUnit = 32 / kBits, kUnitBytes = kPanel * 4;
  static constexpr bool kIsPadded = true;

  // The one that starts at `column`.
  CodedPanel(const Matmul& matmul, const Panels& panels, int64_t column)
      : data_(panels.start(matmul, {0, 0, 0, column, 0})),
        codes_(*matmul.codes),
        first_scale_(codes_.group ? column * ceil_div(panels.depth, codes_.group) : 0) {}

  AIT_INLINE int64_t run_length() const { return codes_.group ? codes_.group : kMostDepth; }
  AIT_INLINE const char* unit_at(int64_t k) const { return data_ + uint64_t(k) / kUnit * kUnitBytes; }
  AIT_INLINE Words words(int64_t k, int column) const { return *reinterpret_cast<const Words*>(unit_at(k) + column * 4); }

  // Less their zeros.
  AIT_INLINE Integers integers(int64_t run, int64_t k, int step, int column) const {
    return (Integers(words(k, column) << (32 - kBits - shift_of(kFormat, step))) >> (32 - kBits)) - zeros(run, column);
  }

  AIT_INLINE Integers zeros(int64_t run, int column) const {
    typedef int8_t Bytes __attribute__((vector_size(kVectorLanes), aligned(1), may_alias));
    if constexpr (!kHasZeros) return Integers{};
    return __builtin_convertvector(*reinterpret_cast<const Bytes*>(codes_.zeros + first_scale_ + run * kPanel + column), Integers);
  }

  // Not yet scaled.
  AIT_INLINE Vector at(int64_t run, int64_t k, int step, int column) const {
    if constexpr (kFormat != Format::kFp8) return __builtin_convertvector(integers(run, k, step, column), Vector);
    // A subnormal code is read as if it had a leading 1, which the second of these takes off again.
    const Words top = words(k, column) << (24 - 8 * step);
    const Vector normal = Vector(((top & 0x7F000000) >> 4) + (120 << 23)), tiny = normal + normal - 0x1p-6f;
    return Vector(Words(normal < tiny ? normal : tiny) | (top & 0x80000000));
  }

  // Those of a later run, which may be the next panel's.
  AIT_INLINE void prefetch_scales(int64_t run) const {
    constexpr int kRunsAhead = 16;
    const int64_t place = first_scale_ + (run + kRunsAhead) * kPanel, size = codes_.scale_type == FloatType::kFloat32 ? 4 : 2;
    if (!codes_.group) return;
    for (int i = 0; i < kPanel; i += 16) __builtin_prefetch(static_cast<const char*>(codes_.scales) + (place + i) * size);
    if constexpr (kHasZeros) __builtin_prefetch(codes_.zeros + place);
  }

  AIT_INLINE Vector scaled(Vector x, int64_t run, int column) const {
    if (codes_.group) {
      with_type(codes_.scale_type, codes_.scales, [&](auto* scales) AIT_LAMBDA { x *= widened_at(scales + first_scale_ + run * kPanel + column); });
    }
    return x;
  }

  AIT_INLINE Vector finished(Vector sum, int64_t run, int, int column) const { return scaled(sum, run, column); }

 private:
  const char* data_;
  Codes codes_;
  int64_t first_scale_;
};

// Calls `visit` with the panel that starts at `column`, whose type depends on the format.
template <class Visit>
AIT_INLINE void with_panel(const Matmul& matmul, const Panels& panels, int64_t column, const Visit& visit) {
  const Format format = matmul.codes->format;
  if (format == Format::kFp8) visit(CodedPanel<Format::kFp8, false>(matmul, panels, column));
  else if (format == Format::kInt4 && matmul.codes->zeros) visit(CodedPanel<Format::kInt4, true>(matmul, panels, column));
  else if (format == Format::kInt4) visit(CodedPanel<Format::kInt4, false>(matmul, panels, column));
  else if (matmul.codes->zeros) visit(CodedPanel<Format::kInt8, true>(matmul, panels, column));
  else visit(CodedPanel<Format::kInt8, false>(matmul, panels, column));
}

// The best main loop for a matmul's int8 activations that this CPU has, or null if they are best taken as floats.
BlockProduct* integer_product(const Matmul& matmul);

}  // namespace ait
