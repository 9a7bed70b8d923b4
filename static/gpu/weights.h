// Reads a matmul's weights, and widens quantised ones in registers. Each column's lie one after another.
#pragma once

#include <numeric>

#include "gpu/device.h"
#include "gpu/pack.h"
#include "kernels/coding.h"

#ifdef __HIP_PLATFORM_AMD__
#include "rocm/mfma.h"
#else
#include "cuda/codes.cuh"
#endif

namespace ait {

// The scales and zeros of kCount neighbouring weights of one column, which start at a multiple of that.
template <class Weights, int kCount = 128 / Weights::kBits>
class RunScales {
  static constexpr int kSharing = std::gcd(Weights::kGroup, kCount), kScales = kCount / kSharing;

 public:
  template <class I>
  AIT_INLINE void load(const Column<Weights>& column, I k, bool exist) {
    if constexpr (Weights::kGroup > 0) {
#pragma unroll
      for (int i = 0; i < kScales; ++i) {
        const I group = index_div<I>(k + i * kSharing, Weights::kGroup);
        scales_[i] = exist ? column.scales[group] : typename Weights::Scale();
        if constexpr (Weights::kHasZeros) zeros_[i] = exist ? column.zeros[group] : 0;
      }
    }
  }

  AIT_INLINE typename Weights::Scale scale(int k) const { return scales_[k / kSharing]; }
  AIT_INLINE int zero(int k) const { return Weights::kHasZeros ? zeros_[k / kSharing] : 0; }

 private:
  typename Weights::Scale scales_[kScales] = {};
  int8_t zeros_[kScales] = {};
};

template <class Weights, class I>
AIT_INLINE const uint32_t* words_at(const Column<Weights>& column, I k) {
  return reinterpret_cast<const uint32_t*>(column.data) + index_div<I>(k, 32 / Weights::kBits);
}

// Those weights themselves.
template <class Weights, int kCount = 128 / Weights::kBits>
class WeightRun {
  static constexpr int kWords = kCount * Weights::kBits / 32, kPerWord = 32 / Weights::kBits;

 public:
  WeightRun() = default;

  AIT_INLINE WeightRun(Chunk words, const RunScales<Weights, kCount>& scales) : scales_(scales) {
#pragma unroll
    for (int i = 0; i < kWords; ++i) words_[i] = words[i];
  }

  // Unless they exist, they are zeros.
  template <class I>
  AIT_INLINE void load(const Column<Weights>& column, I k, bool exist) {
    Pack<uint32_t, kWords> words{};
    if (exist) words.load(words_at(column, k));
#pragma unroll
    for (int i = 0; i < kWords; ++i) words_[i] = words[i];
    scales_.load(column, k, exist);
  }

  // Those that fill the given 16 bytes, once they are of type T.
  template <class T>
  AIT_INLINE Chunk widened(int part) const {
    Chunk result;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if constexpr (!Weights::kIsCoded) result[i] = words_[i];
      else if constexpr (sizeof(T) == 4) result[i] = bit_cast<uint32_t>(value(part * 4 + i));
      else result[i] = pair<T>(part * 8 + i * 2);
    }
    return result;
  }

 private:
  AIT_INLINE float value(int k) const {
    float result = code_in<Weights::kFormat>(words_[k / kPerWord], k % kPerWord);
    if constexpr (Weights::kHasZeros) result -= scales_.zero(k);
    if constexpr (Weights::kGroup > 0) result *= widen(scales_.scale(k));
    return result;
  }

  template <class T>
  AIT_INLINE uint32_t pair(int k) const {
#ifdef __HIP_PLATFORM_AMD__
    const auto bits = [](float x) -> uint32_t {
      return std::is_same_v<T, bf16> ? uint16_t(to_bfloat16(x)) : uint16_t(to_float16(x));
    };
    return bits(value(k)) | bits(value(k + 1)) << 16;
#else
    const uint32_t codes = pair_of_codes<T, Weights::kFormat, Weights::kHasZeros>(words_[k / kPerWord], k % kPerWord, scales_.zero(k));
    if constexpr (Weights::kGroup > 0) return multiply_pairs(T(), codes, twice<T>(scales_.scale(k)));
    else return codes;
#endif
  }

  uint32_t words_[kWords];
  RunScales<Weights, kCount> scales_;
};

}  // namespace ait
