// The instructions that add the products of a word's four bytes to each lane.
//
// On x86 the first operand's bytes are unsigned, so signed ones have kOffset added. Without VNNI, two neighbouring
// products are first added in 16 bits, and saturate unless their second operands add up to 128 or less.
#pragma once

#include "cpu/vectors.h"

namespace ait {

#ifdef __SSSE3__

struct BytePairs {
  static constexpr int kOffset = 128;
  static constexpr bool kSaturates = true;
  typedef int16_t Shorts __attribute__((vector_size(AIT_VECTOR_BYTES)));

  static AIT_INLINE Shorts pairs(Integers a, Integers b) {
#ifdef __AVX__
    asm("vpmaddubsw %2, %1, %0" : "=v"(a) : "v"(a), "vm"(b));
#else
    asm("pmaddubsw %1, %0" : "+x"(a) : "x"(b));
#endif
    return Shorts(a);
  }

  // Left alone, gcc would add the products up first, and run out of registers.
  static AIT_INLINE void add_pairs(Integers& sums, Shorts pairs) {
    static constexpr Integers kOnes = Integers{} + 0x00010001;
#ifdef __AVX__
    asm("vpmaddwd %2, %1, %1\nvpaddd %1, %0, %0" : "+v"(sums), "+v"(pairs) : "m"(kOnes));
#else
    asm("pmaddwd %2, %1\npaddd %1, %0" : "+x"(sums), "+x"(pairs) : "m"(kOnes));
#endif
  }

  static AIT_INLINE void add(Integers& sums, Integers a, Integers b) { add_pairs(sums, pairs(a, b)); }

  // Not zero in each lane whose bytes may saturate.
  static AIT_INLINE Integers too_large(Integers b) {
    const Shorts sums = pairs(Integers{} + 0x01010101, b);
    return Integers((sums > 128) | (sums < -128));
  }
};

struct Avx512Vnni {
  static constexpr int kOffset = 128;
  static constexpr bool kSaturates = false;
  static AIT_INLINE void add(Integers& sums, Integers a, Integers b) { asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b)); }
};

struct AvxVnni : Avx512Vnni {
  static AIT_INLINE void add(Integers& sums, Integers a, Integers b) { asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b)); }
};

#elif defined(__aarch64__)

struct ArmDot {
  static constexpr int kOffset = 0;
  static constexpr bool kSaturates = false;
  static AIT_INLINE void add(Integers& sums, Integers a, Integers b) {
    asm(".arch armv8.2-a+dotprod\nsdot %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(a), "w"(b));
  }
};

#endif

}  // namespace ait
