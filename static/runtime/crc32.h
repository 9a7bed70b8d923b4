// zlib's CRC-32, of pieces that several threads take in any order.
#pragma once

#include <stdint.h>
#include <string.h>

#include <atomic>

#if defined(__x86_64__)
#include <wmmintrin.h>

#include "runtime/cpuid.h"
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

namespace ait::crc {

// A remainder is a polynomial modulo the CRC's own. Its highest bit is the coefficient of x^0.
constexpr uint32_t kPolynomial = 0xEDB88320, kOne = 0x80000000;

constexpr uint32_t times_x(uint32_t value) { return value >> 1 ^ (value & 1 ? kPolynomial : 0); }

constexpr uint32_t multiply(uint32_t a, uint32_t b) {
  uint32_t product = 0;
  for (; a; a <<= 1, b = times_x(b)) {
    if (a & kOne) product ^= b;
  }
  return product;
}

constexpr uint32_t power_of_x(uint64_t exponent) {
  uint32_t result = kOne;
  for (uint32_t square = times_x(kOne); exponent; exponent >>= 1, square = multiply(square, square)) {
    if (exponent & 1) result = multiply(result, square);
  }
  return result;
}

// What each byte adds to the remainder when 0 to 7 more bytes follow it.
struct Tables {
  uint32_t entries[8][256] = {};

  constexpr Tables() {
    for (uint32_t byte = 0; byte < 256; ++byte) {
      uint32_t value = byte;
      for (int bit = 0; bit < 64; ++bit) {
        value = times_x(value);
        if (bit % 8 == 7) entries[bit / 8][byte] = value;
      }
    }
  }
};

constexpr Tables kTables;  // not inline or inside a function, since a static library cannot hide such a symbol

// Each of these `extend` functions gives the remainder after `size` more bytes.
inline uint32_t extend_by_tables(uint32_t remainder, const char* data, size_t size) {
  for (; size >= 8; data += 8, size -= 8) {
    uint64_t word;
    memcpy(&word, data, 8);
    word ^= remainder, remainder = 0;
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) remainder ^= kTables.entries[7 - i][uint8_t(word >> 8 * i)];
  }
  for (; size; ++data, --size) remainder = remainder >> 8 ^ kTables.entries[0][uint8_t(remainder ^ *data)];
  return remainder;
}

#if defined(__x86_64__)

inline bool has_instructions() { return cpuid::reports(1, 0, cpuid::kEcx, bit_PCLMUL); }

// Carry-less products fold each block into the next, which keeps the remainder. The tables finish the last block.
__attribute__((target("pclmul"))) inline uint32_t extend_by_instructions(uint32_t remainder, const char* data, size_t size) {
  constexpr size_t kVectors = 8, kBlockBytes = kVectors * sizeof(__m128i), kBlockBits = 8 * kBlockBytes;
  if (size < kBlockBytes) return extend_by_tables(remainder, data, size);
  // A vector's first half lies 64 bits further from the end than its second, and a product gains 33 bits.
  constexpr uint32_t kFirstHalf = power_of_x(kBlockBits + 64 - 33), kSecondHalf = power_of_x(kBlockBits - 33);
  const __m128i factors = _mm_set_epi64x(kSecondHalf, kFirstHalf);
  __m128i block[kVectors];
  memcpy(block, data, kBlockBytes);
  block[0] ^= _mm_cvtsi32_si128(remainder);
  for (data += kBlockBytes, size -= kBlockBytes; size >= kBlockBytes; data += kBlockBytes, size -= kBlockBytes) {
#pragma GCC unroll 8
    for (size_t i = 0; i < kVectors; ++i) {
      const __m128i next = _mm_loadu_si128(reinterpret_cast<const __m128i*>(data) + i);
      block[i] = _mm_clmulepi64_si128(block[i], factors, 0x00) ^ _mm_clmulepi64_si128(block[i], factors, 0x11) ^ next;
    }
  }
  return extend_by_tables(extend_by_tables(0, reinterpret_cast<const char*>(block), kBlockBytes), data, size);
}

#elif defined(__aarch64__)

inline bool has_instructions() { return getauxval(AT_HWCAP) & HWCAP_CRC32; }

inline uint32_t extend_by_instructions(uint32_t remainder, const char* data, size_t size) {
  for (; size >= 8; data += 8, size -= 8) {
    uint64_t word;
    memcpy(&word, data, 8);
    asm(".arch_extension crc\n\tcrc32x %w0, %w0, %x1" : "+r"(remainder) : "r"(word));
  }
  return extend_by_tables(remainder, data, size);
}

#endif

// The CRC of the whole is the XOR of each piece's own, times x to the number of bits that follow the piece.
class Checksum {
 public:
  void add(const char* piece, size_t size, uint64_t bytes_after) {
    sum_ ^= multiply(~extend_(~0u, piece, size), power_of_x(8 * bytes_after));
  }

  uint32_t value() const { return sum_; }

 private:
  decltype(&extend_by_tables) const extend_ = has_instructions() ? extend_by_instructions : extend_by_tables;
  std::atomic<uint32_t> sum_{0};
};

}  // namespace ait::crc
