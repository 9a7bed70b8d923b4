// Neighbouring elements that one thread loads or stores at once. Their address is aligned to their total size,
// up to 16 bytes.
#pragma once

#include "kernels/portability.h"

namespace ait {

template <int kBytes> struct Unsigned;
template <> struct Unsigned<1> { using Type = uint8_t; };
template <> struct Unsigned<2> { using Type = uint16_t; };
template <> struct Unsigned<4> { using Type = uint32_t; };
template <> struct Unsigned<8> { using Type = uint64_t; };
template <> struct Unsigned<16> { using Type = uint4; };

// For a long array of registers. nvcc may turn `= {}` into a loop, and the array must then lie in memory.
template <int kCount>
AIT_INLINE void set_to_zero(float (&values)[kCount]) {
#pragma unroll
  for (float& value : values) value = 0.f;
}

// Small elements stay together in a register until they are used, so a load does not wait to be unpacked.
template <class T, int kCount>
class Pack {
 public:
  AIT_INLINE void load(const T* from) {
#pragma unroll
    for (int i = 0; i < kBytes / kAccessBytes; ++i) {
      const Access loaded = reinterpret_cast<const Access*>(from)[i];
      AIT_COPY_BYTES(words_ + i * kAccessBytes / kWordBytes, &loaded, kAccessBytes);
    }
  }

  AIT_INLINE void store(T* to) const {
#pragma unroll
    for (int i = 0; i < kBytes / kAccessBytes; ++i) {
      Access stored;
      AIT_COPY_BYTES(&stored, words_ + i * kAccessBytes / kWordBytes, kAccessBytes);
      reinterpret_cast<Access*>(to)[i] = stored;
    }
  }

  AIT_INLINE T operator[](int lane) const { return bit_cast<T>(Bits(words_[lane / kPerWord] >> shift(lane))); }

  // Lanes are set in order.
  AIT_INLINE void set(int lane, T value) {
    Word& word = words_[lane / kPerWord];
    word = (lane % kPerWord ? word : Word(0)) | Word(Word(bit_cast<Bits>(value)) << shift(lane));
  }

 private:
  static constexpr int kBytes = sizeof(T) * kCount, kAccessBytes = kBytes < 16 ? kBytes : 16;
  static constexpr int kWordBytes = sizeof(T) > 4 ? sizeof(T) : kBytes < 4 ? kBytes : 4;
  static constexpr int kPerWord = kWordBytes / sizeof(T);
  using Bits = typename Unsigned<sizeof(T)>::Type;
  using Word = typename Unsigned<kWordBytes>::Type;
  using Access = typename Unsigned<kAccessBytes>::Type;

  static AIT_INLINE int shift(int lane) { return lane % kPerWord * 8 * sizeof(T); }

  Word words_[kBytes / kWordBytes];
};

}  // namespace ait
