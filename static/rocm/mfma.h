// The matrix cores, with one lane layout for every type.
//
// Lane l brings 16 bytes of row l % 16 of each operand: chunk l / 16 of a step of four. The instructions split a
// step's depth differently for each type, but in the same way for both operands, which is all that a sum needs.
// Its sums[i] is then the product of the first operand's row 4 * (l / 16) + i with the second's row l % 16.
#pragma once

#include "gpu/device.h"
#include "gpu/pack.h"

namespace ait {

static_assert(kWave == 64);

typedef uint32_t Chunk __attribute__((vector_size(16), may_alias));
typedef float Sums __attribute__((vector_size(16)));

template <class T> constexpr int kPerChunk = sizeof(Chunk) / sizeof(T);
template <class T> constexpr int kPerStep = 4 * kPerChunk<T>;
template <class T> using Unpacked = Pack<T, kPerChunk<T>>;

template <class Part>
struct Parts {
  Part items[sizeof(Chunk) / sizeof(Part)];
};

#define AIT_DEFINE_MFMA(T, Part, instruction)                                     \
  AIT_INLINE void mfma(T, Sums& sums, Chunk first, Chunk second) {                \
    const auto a = bit_cast<Parts<Part>>(first), b = bit_cast<Parts<Part>>(second); \
    _Pragma("unroll") for (unsigned i = 0; i < sizeof(Chunk) / sizeof(Part); ++i) \
      sums = __builtin_amdgcn_mfma_f32_##instruction(a.items[i], b.items[i], sums, 0, 0, 0); \
  }

typedef _Float16 FourHalves __attribute__((vector_size(8)));
typedef short FourShorts __attribute__((vector_size(8)));
typedef short TwoShorts __attribute__((vector_size(4)));

AIT_DEFINE_MFMA(float, float, 16x16x4f32)
AIT_DEFINE_MFMA(f16, FourHalves, 16x16x16f16)
#ifdef __gfx908__
AIT_DEFINE_MFMA(bf16, TwoShorts, 16x16x8bf16)
#else
AIT_DEFINE_MFMA(bf16, FourShorts, 16x16x16bf16_1k)
#endif

// Where a row of the first operand goes, so that a lane's sums from two tiles are 8 neighbours among 32.
AIT_INLINE int interleaved(int row) { return row / 32 * 32 + row / 4 % 2 * 16 + row / 8 % 4 * 4 + row % 4; }

// The chunk at `first` in a row of `length`, with zeros past its end, where memory may end too.
template <class T, class I>
AIT_INLINE Chunk load_chunk(const T* row, I first, I length) {
  if (first >= length) return Chunk{};
  if (length % kPerChunk<T> == 0 || first + kPerChunk<T> <= length) return *reinterpret_cast<const Chunk*>(row + first);
  Unpacked<T> part;
#pragma unroll
  for (int i = 0; i < kPerChunk<T>; ++i) part.set(i, first + i < length ? row[first + i] : T());
  return bit_cast<Chunk>(part);
}

}  // namespace ait
