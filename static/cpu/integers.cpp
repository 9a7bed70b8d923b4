// int8 activations by integer codes. A slice of each is first laid out in 32-bit words, as the CPU's dot product takes
// them. The sums of a run are exact integers, so every instruction gives the same bits.
#include <numeric>

#include "cpu/coded_panel.h"

#ifdef __x86_64__
#include "runtime/cpuid.h"
#else
#include <sys/auxv.h>
#endif

namespace ait {
namespace {

// A `Dot` adds the products of a word's kPerWord neighbours to each lane. Its activations have kOffset added.
#ifdef __x86_64__

// Pairs of 16 bits. The instruction that takes bytes would saturate.
struct WordPairs {
  static constexpr int kPerWord = 2, kOffset = 0;
  static AIT_INLINE void add(Integers& sums, Integers a, Integers b) {
#ifdef __AVX__
    asm("vpmaddwd %2, %1, %0" : "=v"(a) : "v"(a), "v"(b));
    asm("vpaddd %1, %0, %0" : "+v"(sums) : "v"(a));  // or gcc would add the products up first, and run out of registers
#else
    asm("pmaddwd %1, %0" : "+x"(a) : "x"(b));
    asm("paddd %1, %0" : "+x"(sums) : "x"(a));
#endif
  }
};

// VNNI takes one operand unsigned.
struct Avx512Vnni {
  static constexpr int kPerWord = 4, kOffset = 128;
  static AIT_INLINE void add(Integers& sums, Integers a, Integers b) { asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b)); }
};

struct AvxVnni : Avx512Vnni {
  static AIT_INLINE void add(Integers& sums, Integers a, Integers b) { asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b)); }
};

#else

struct ArmDot {
  static constexpr int kPerWord = 4, kOffset = 0;
  static AIT_INLINE void add(Integers& sums, Integers a, Integers b) {
    asm(".arch armv8.2-a+dotprod\nsdot %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(a), "w"(b));
  }
};

#endif

constexpr int kVectors = AIT_TILE_VECTORS, kMostRuns = kMostDepth / 8;
constexpr int64_t kRowWords = kMostDepth / 2 + kGap, kSumsStride = kMostColumns + kGap;
typedef int32_t Word __attribute__((may_alias));

// A slice of one panel. Each run has one scale, and its sums start from what undoes the activations' offset.
struct Slice {
  Word words[kMostDepth / 2][kPanel], starts[kMostRuns][kPanel];
  float scales[kMostRuns][kPanel];
  int runs, run_words;
};

struct Scratch {
  float sums[kMostRows][kSumsStride];
  Word a[kMostRows][kRowWords];
  Slice b;
};
static_assert(sizeof(Scratch) <= kScratchFloats * sizeof(float));

AIT_INLINE Integers integers_at(const Word* place) { return Integers(*reinterpret_cast<const Words*>(place)); }
AIT_INLINE void put_integers(Word* place, Integers x) { *reinterpret_cast<Words*>(place) = Words(x); }

// Past its depth a row holds anything, so it is filled up with zeros.
template <class Dot>
void lay_out_rows(const Matmul& matmul, const Block& block, int64_t k, int64_t steps, Scratch& scratch) {
  typedef std::conditional_t<Dot::kPerWord == 2, int16_t, int8_t> Element __attribute__((may_alias));
  const int8_t* from = static_cast<const int8_t*>(matmul.a.start(matmul.op, block.batch)) + block.row * matmul.a.stride + k;
  const int64_t present = index_min(steps, matmul.depth - k);
  for (int64_t row = 0; row < block.rows; ++row, from += matmul.a.stride) {
    Element* to = reinterpret_cast<Element*>(scratch.a[row]);
#pragma omp simd
    for (int64_t i = 0; i < present; ++i) to[i] = Element(from[i] + Dot::kOffset);
    for (int64_t i = present; i < steps; ++i) to[i] = Element(Dot::kOffset);
  }
}

template <class Dot, class Panel>
void lay_out_slice(const Panel panel, int64_t first, int64_t steps, int64_t run_length, Slice& slice) {
  constexpr int kBits = 32 / Dot::kPerWord;
  slice.runs = steps / run_length, slice.run_words = run_length / Dot::kPerWord;
  for (int run = 0; run < slice.runs; ++run) {
    const int64_t start = first + run * run_length, group = start / panel.run_length();
    for (int column = 0; column < kPanel; column += kVectorLanes) {
      Integers offsets = {};
      for (int64_t k = start; k < start + run_length; k += Panel::kUnit) {
#pragma GCC unroll 4
        for (int step = 0; step < Panel::kUnit; step += Dot::kPerWord) {
          Words word = {};
#pragma GCC unroll 4
          for (int i = 0; i < Dot::kPerWord; ++i) word |= (Words(panel.integers(group, k, step + i, column)) & ((1 << kBits) - 1)) << i * kBits;
          if constexpr (Panel::kBits == kBits) word = panel.words(k, column);  // int8 codes have no zeros here
          put_integers(&slice.words[uint64_t(k - first + step) / Dot::kPerWord][column], Integers(word));
          if constexpr (Dot::kOffset != 0) Dot::add(offsets, Integers(Words{} + 0x80808080), Integers(word));
        }
      }
      put_integers(&slice.starts[run][column], -offsets);
      put(&slice.scales[run][column], panel.scaled(Vector{} + 1.f, group, column));
    }
  }
}

template <class Dot, int kRows>
__attribute__((noinline)) void multiply_tile(const Word* a, const Slice& slice, int column, float* sums, bool adds) {
  const Word* b = &slice.words[0][column];
  for (int run = 0; run < slice.runs; ++run, adds = true) {
    Integers tile[kRows][kVectors];
#pragma GCC unroll 64
    for (int i = 0; i < kRows * kVectors; ++i) tile[i / kVectors][i % kVectors] = integers_at(&slice.starts[run][column + i % kVectors * kVectorLanes]);
#pragma GCC unroll 2
    for (const Word* end = a + slice.run_words; a != end; ++a, b += kPanel) {
#pragma GCC unroll 16
      for (int row = 0; row < kRows; ++row) {
        const Integers everywhere = Integers{} + a[row * kRowWords];
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) Dot::add(tile[row][v], everywhere, integers_at(b + v * kVectorLanes));
      }
    }
#pragma GCC unroll 64
    for (int i = 0; i < kRows * kVectors; ++i) {
      const int place = i % kVectors * kVectorLanes;
      float* to = sums + i / kVectors * kSumsStride + place;
      const Vector before = adds ? vector_at(to) : Vector{};
      put(to, before + __builtin_convertvector(tile[i / kVectors][i % kVectors], Vector) * vector_at(&slice.scales[run][column + place]));
    }
  }
}

template <class Dot, int kRows = AIT_TILE_ROWS>
AIT_INLINE void multiply_rows(int64_t rows, const Word* a, const Slice& slice, int column, float* sums, bool adds) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return multiply_rows<Dot, kRows - 1>(rows, a, slice, column, sums, adds);
  }
  multiply_tile<Dot, kRows>(a, slice, column, sums, adds);
}

template <class Dot>
void multiply_integers(const Matmul& matmul, const Panels& panels, const Block& block, const char* following, float* memory) {
  Scratch& scratch = *reinterpret_cast<Scratch*>(memory);
  const char* b = panels.start(matmul, block);
  const int64_t group = matmul.codes->group, tiles = ceil_div(block.rows, AIT_TILE_ROWS);
  const int64_t slice = group ? kMostDepth : ceil_div(ceil_div(panels.depth, ceil_div(panels.depth, kMostDepth)), kDepthMultiple) * kDepthMultiple;
  for (int64_t k = 0; k < panels.depth; k += slice) {
    const int64_t steps = index_min(slice, panels.depth - k), share = ceil_div(panels.bytes(steps * kPanel), tiles);
    lay_out_rows<Dot>(matmul, block, k, steps, scratch);
    for (int64_t first = 0; first < block.columns; first += kPanel) {
      with_panel(matmul, panels, block.column + first, [&](const auto panel) {
        lay_out_slice<Dot>(panel, k, steps, group ? std::gcd(group, std::gcd(slice, steps)) : steps, scratch.b);
      });
      const bool is_last_panel = first + kPanel >= block.columns;
      const char* next = !is_last_panel             ? b + panels.bytes((first + kPanel) * panels.depth + k * kPanel)
                         : k + steps < panels.depth ? b + panels.bytes((k + steps) * kPanel)
                                                    : following;
      for (int64_t tile = 0; tile < tiles; ++tile) {
        for (int64_t line = 0; next && line < share; line += 64) __builtin_prefetch(next + tile * share + line, 0, 2);
        const int64_t row = tile * AIT_TILE_ROWS;
        for (int column = 0; column < index_min<int64_t>(kPanel, block.columns - first); column += kVectors * kVectorLanes)
          multiply_rows<Dot>(block.rows - row, scratch.a[row], scratch.b, column, &scratch.sums[row][first + column], k > 0);
      }
    }
  }
  matmul.finish(matmul.op, block, scratch.sums[0], kSumsStride);
}

BlockProduct* find_integer_product() {
#ifdef __x86_64__
#if defined(__AVX2__) && AIT_VECTOR_BYTES >= 32
  constexpr uint32_t kAvx512VlBit = 1u << 31, kAvx512VnniBit = 1 << 11, kAvxVnniBit = 1 << 4, kAvx512Registers = 0xE6;
  const bool has_avx512 = cpuid::reports(7, 0, cpuid::kEbx, kAvx512VlBit) && cpuid::saves(kAvx512Registers);
  if (has_avx512 && cpuid::reports(7, 0, cpuid::kEcx, kAvx512VnniBit)) return multiply_integers<Avx512Vnni>;
#if AIT_VECTOR_BYTES == 32
  if (cpuid::reports(7, 1, cpuid::kEax, kAvxVnniBit)) return multiply_integers<AvxVnni>;
#endif
#endif
  return multiply_integers<WordPairs>;
#else
  return getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? multiply_integers<ArmDot> : nullptr;
#endif
}

}  // namespace

BlockProduct* integer_product() {
  static BlockProduct* const product = find_integer_product();
  return product;
}

}  // namespace ait
