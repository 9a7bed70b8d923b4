// int8 activations by integer codes. A slice of each is first laid out in 32-bit words, as the CPU's dot product takes
// them. The sums of a run are exact integers, so every instruction gives the same bits.
#include <numeric>

#include "cpu/coded_panel.h"
#include "cpu/dots.h"
#include "cpu/streaming.h"

#ifdef __x86_64__
#include "runtime/cpuid.h"
#else
#include <sys/auxv.h>
#endif

namespace ait {
namespace {

constexpr int kVectors = AIT_TILE_VECTORS, kMostRuns = kMostDepth / 8;
constexpr int64_t kMostWords = kMostDepth / 4, kRowWords = kMostWords + kGap, kSumsStride = kMostColumns + kGap;
typedef int32_t Word __attribute__((may_alias));

// A slice of one panel. Each run has one scale, and its sums start from what undoes the activations' offset.
struct Slice {
  Word words[kMostWords][kPanel], starts[kMostRuns][kPanel];
  float scales[kMostRuns][kPanel];
  int runs, run_words;
  // A step whose bytes may saturate keeps every other one, and the rest follow its run as an extra step.
  Word extra_words[kMostWords][kPanel];
  int extra_steps[kMostWords], extras_end[kMostRuns];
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
  const int8_t* from = static_cast<const int8_t*>(matmul.a.start(matmul.op, block.batch)) + block.row * matmul.a.stride + k;
  const int64_t present = index_min(steps, matmul.depth - k);
  for (int64_t row = 0; row < block.rows; ++row, from += matmul.a.stride) {
    char* to = reinterpret_cast<char*>(scratch.a[row]);
#pragma omp simd
    for (int64_t i = 0; i < present; ++i) to[i] = char(from[i] + Dot::kOffset);
    for (int64_t i = present; i < steps; ++i) to[i] = char(Dot::kOffset);
  }
}

// The four codes from k + step on, less their zeros. int8 codes have none here.
template <class Panel>
AIT_INLINE Integers word_of(const Panel& panel, int64_t group, int64_t k, int step, int column) {
  if constexpr (Panel::kBits == 8) return Integers(panel.words(k, column));
  Words word = {};
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) word |= (Words(panel.integers(group, k, step + i, column)) & 0xFF) << i * 8;
  return Integers(word);
}

template <class Dot>
AIT_INLINE bool may_saturate(const Word* words, int count) {
  Integers flags = {};
  for (int i = 0; i < count; i += kVectorLanes) flags |= Dot::too_large(integers_at(words + i));
  return total_of(__builtin_convertvector(flags != 0, Vector)) != 0.f;
}

// Our own quantiser leaves no step that may saturate.
template <class Dot>
void split_large_steps(Slice& slice) {
  const bool has_any = may_saturate<Dot>(slice.words[0], slice.runs * slice.run_words * kPanel);
  for (int run = 0, extras = 0; run < slice.runs; slice.extras_end[run++] = extras) {
    for (int step = run * slice.run_words; has_any && step < (run + 1) * slice.run_words; ++step) {
      if (!may_saturate<Dot>(slice.words[step], kPanel)) continue;
      for (int column = 0; column < kPanel; ++column) {
        slice.extra_words[extras][column] = slice.words[step][column] & 0xFF00FF00;
        slice.words[step][column] &= 0x00FF00FF;
      }
      slice.extra_steps[extras++] = step;
    }
  }
}

template <class Dot, class Panel>
void lay_out_slice(const Panel panel, int64_t first, int64_t steps, int64_t run_length, Slice& slice) {
  slice.runs = steps / run_length, slice.run_words = run_length / 4;
  for (int run = 0; run < slice.runs; ++run) {
    const int64_t start = first + run * run_length, group = start / panel.run_length();
    for (int column = 0; column < kPanel; column += kVectorLanes) {
      Integers totals = {};
      for (int64_t k = start; k < start + run_length; k += Panel::kUnit) {
#pragma GCC unroll 2
        for (int step = 0; step < Panel::kUnit; step += 4) {
          const Integers word = word_of(panel, group, k, step, column);
          put_integers(&slice.words[uint64_t(k - first + step) / 4][column], word);
          if constexpr (Dot::kOffset != 0) Dot::add(totals, Integers{} + 0x01010101, word);
        }
      }
      put_integers(&slice.starts[run][column], totals * -Dot::kOffset);
      put(&slice.scales[run][column], panel.scaled(Vector{} + 1.f, group, column));
    }
  }
  if constexpr (Dot::kSaturates) split_large_steps<Dot>(slice);
}

template <class Dot, int kRows>
__attribute__((noinline)) void multiply_tile(const Word* rows, const Slice& slice, int column, float* sums, bool adds) {
  const Word *a = rows, *b = &slice.words[0][column];
  for (int run = 0, extra = 0; run < slice.runs; ++run, adds = true) {
    Integers tile[kRows][kVectors];
#pragma GCC unroll 64
    for (int i = 0; i < kRows * kVectors; ++i) tile[i / kVectors][i % kVectors] = integers_at(&slice.starts[run][column + i % kVectors * kVectorLanes]);
    const auto add_step = [&](const Word* a, const Word* b) AIT_LAMBDA {
#pragma GCC unroll 16
      for (int row = 0; row < kRows; ++row) {
        const Integers everywhere = Integers{} + a[row * kRowWords];
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) Dot::add(tile[row][v], everywhere, integers_at(b + v * kVectorLanes));
      }
    };
    for (const Word* end = a + slice.run_words; a != end; ++a, b += kPanel) add_step(a, b);
    for (; Dot::kSaturates && extra < slice.extras_end[run]; ++extra) add_step(rows + slice.extra_steps[extra], &slice.extra_words[extra][column]);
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

#ifdef __SSSE3__

// One row against a panel of int4 codes, which are read as unsigned. `a` has its bytes in the order of their nibbles.
template <class Panel>
void stream_nibbles(const Panel panel, int64_t depth, const Word* a, const int32_t* run_sums, float* sums) {
  constexpr int kAcross = kPanel / kVectorLanes;
  Vector totals[kAcross] = {};
  for (int64_t first = 0, run = 0; first < depth; first += panel.run_length(), ++run) {
    panel.prefetch_scales(run);
    Integers products[kAcross] = {};
    for (int64_t k = first; k < index_min(first + panel.run_length(), depth); k += 8) {
#pragma GCC unroll 16
      for (int v = 0; v < kAcross; ++v) {
        if (v * AIT_VECTOR_BYTES % 64 == 0) __builtin_prefetch(panel.unit_at(k) + v * AIT_VECTOR_BYTES + kBytesAhead);
        const Words offset = panel.words(k, v * kVectorLanes) ^ 0x88888888;
        const auto low = BytePairs::pairs(Integers(offset & 0x0F0F0F0F), Integers{} + a[k / 4]);
        BytePairs::add_pairs(products[v], low + BytePairs::pairs(Integers(offset >> 4 & 0x0F0F0F0F), Integers{} + a[k / 4 + 1]));
      }
    }
#pragma GCC unroll 16
    for (int v = 0; v < kAcross; ++v) {
      const Integers exact = products[v] - (panel.zeros(run, v * kVectorLanes) + 8) * run_sums[run];
      totals[v] += panel.scaled(__builtin_convertvector(exact, Vector), run, v * kVectorLanes);
    }
  }
  for (int v = 0; v < kAcross; ++v) put(sums + v * kVectorLanes, totals[v]);
}

void stream_nibble_block(const Matmul& matmul, const Panels& panels, const Block& block, const char*, float* scratch) {
  constexpr int kOrder[] = {0, 4, 1, 5, 2, 6, 3, 7};
  const int64_t depth = panels.depth, run_length = matmul.codes->group ? matmul.codes->group : kMostDepth;
  Word* a = reinterpret_cast<Word*>(scratch + kMostStreamedRows * kSumsStride);
  int32_t* run_sums = a + depth / 4;
  for (int64_t row = 0; row < block.rows; ++row) {
    // A row of codes is padded with zeros, as the weights are.
    const int8_t* from = static_cast<const int8_t*>(matmul.a.start(matmul.op, block.batch)) + (block.row + row) * matmul.a.stride;
    for (int64_t k = 0; k < depth; k += 8) {
      for (int i = 0; i < 8; ++i) reinterpret_cast<char*>(a)[k + i] = from[k + kOrder[i]];
    }
    for (int64_t first = 0, run = 0; first < depth; first += run_length, ++run) {
      run_sums[run] = std::accumulate(from + first, from + index_min(first + run_length, depth), 0);
    }
    for (int64_t first = 0; first < block.columns; first += kPanel) {
      float* sums = scratch + row * kSumsStride + first;
      if (matmul.codes->zeros) stream_nibbles(CodedPanel<Format::kInt4, true>(matmul, panels, block.column + first), depth, a, run_sums, sums);
      else stream_nibbles(CodedPanel<Format::kInt4, false>(matmul, panels, block.column + first), depth, a, run_sums, sums);
    }
  }
  matmul.finish(matmul.op, block, scratch, kSumsStride);
}

#endif

BlockProduct* find_integer_product() {
#ifdef __SSSE3__
#if defined(__AVX2__) && AIT_VECTOR_BYTES >= 32
  constexpr uint32_t kAvx512VlBit = 1u << 31, kAvx512VnniBit = 1 << 11, kAvxVnniBit = 1 << 4, kAvx512Registers = 0xE6;
  const bool has_avx512 = cpuid::reports(7, 0, cpuid::kEbx, kAvx512VlBit) && cpuid::saves(kAvx512Registers);
  if (has_avx512 && cpuid::reports(7, 0, cpuid::kEcx, kAvx512VnniBit)) return multiply_integers<Avx512Vnni>;
#if AIT_VECTOR_BYTES == 32
  if (cpuid::reports(7, 1, cpuid::kEax, kAvxVnniBit)) return multiply_integers<AvxVnni>;
#endif
#endif
  return multiply_integers<BytePairs>;
#elif defined(__aarch64__)
  return getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? multiply_integers<ArmDot> : nullptr;
#else
  return nullptr;
#endif
}

}  // namespace

BlockProduct* integer_product(const Matmul& matmul) {
  static BlockProduct* const for_many_rows = find_integer_product();
  if (matmul.rows > kMostStreamedRows) return for_many_rows;
#ifdef __SSSE3__
  if (matmul.codes->format == Format::kInt4) return stream_nibble_block;
#endif
  return nullptr;  // few rows of int8 codes wait for memory in any case
}

}  // namespace ait
