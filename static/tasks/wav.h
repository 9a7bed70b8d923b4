// Reads a WAV file as one channel of floats, and changes its rate.
#pragma once

#include <math.h>

#include <algorithm>
#include <vector>

#include "tasks/failure.h"

namespace ait::wav {

enum Encoding { kInteger = 1, kFloat = 3, kALaw = 6, kMuLaw = 7, kExtensible = 0xFFFE };

struct Sound {
  std::vector<float> samples;
  int64_t rate;
};

inline Failure refusal(const std::string& why) { return {AIT_BAD_AUDIO, why}; }

inline uint64_t number_in(std::string_view bytes, size_t position, size_t size) {
  uint64_t value = 0;
  memcpy(&value, bytes.data() + position, size);
  return value;
}

// G.711's two encodings of telephone speech.
inline float expanded(uint8_t code, bool is_mu_law) {
  code ^= is_mu_law ? 0xFF : 0xD5;
  const int exponent = code >> 4 & 7, step = code & 15;
  const int size = is_mu_law ? ((step * 8 + 132) << exponent) - 132 : exponent ? (step * 16 + 264) << (exponent - 1) : step * 16 + 8;
  return (code & 0x80 ? -size : size) / 32768.f;
}

inline double sample_in(const char* bytes, uint64_t encoding, size_t size) {
  if (encoding == kFloat) {
    float narrow;
    double wide;
    return size == 4 ? (memcpy(&narrow, bytes, 4), narrow) : (memcpy(&wide, bytes, 8), wide);
  }
  if (encoding != kInteger) return expanded(bytes[0], encoding == kMuLaw);
  if (size == 1) return (uint8_t(bytes[0]) - 128) / 128.;
  return int32_t(number_in({bytes, size}, 0, size) << (32 - 8 * size)) / 2147483648.;
}

inline Sound decoded(std::string_view format, std::string_view data) {
  if (format.size() < 16) throw refusal("the WAV file has no format before its data");
  const bool is_extensible = number_in(format, 0, 2) == kExtensible && format.size() >= 26;
  const uint64_t encoding = number_in(format, is_extensible ? 24 : 0, 2), channels = number_in(format, 2, 2), rate = number_in(format, 4, 4);
  const size_t bits = number_in(format, 14, 2), size = (bits + 7) / 8;
  const bool is_known = encoding == kInteger ? size >= 1 && size <= 4 : encoding == kFloat ? bits == 32 || bits == 64 : (encoding == kALaw || encoding == kMuLaw) && bits == 8;
  if (!is_known) throw refusal("the WAV file has encoding " + decimal(encoding) + " with " + decimal(bits) + " bits; save it as PCM");
  if (!channels || rate < 1000 || rate > 768000)
    throw refusal("the WAV file claims " + decimal(channels) + " channels at " + decimal(rate) + " Hz");
  Sound sound{std::vector<float>(data.size() / (size * channels)), int64_t(rate)};
  const char* next = data.data();
  for (float& sample : sound.samples) {
    double sum = 0;
    for (size_t channel = 0; channel < channels; ++channel, next += size) sum += sample_in(next, encoding, size);
    sample = fabs(sum) < 1e30 ? float(sum / channels) : NAN;
  }
  return sound;
}

// A file that was written to a pipe, or whose recorder stopped, has a wrong size for its data. That then runs to the end.
inline Sound read(std::string_view file) {
  const std::string_view kind = file.substr(0, 4);
  if (file.size() < 12 || (kind != "RIFF" && kind != "RF64") || file.substr(8, 4) != "WAVE")
    throw refusal("it is not a WAV file; convert it, as with `ffmpeg -i FILE out.wav`");
  std::string_view format;
  uint64_t long_size = UINT64_MAX;  // of RF64's data
  for (size_t position = 12; position + 8 <= file.size();) {
    const std::string_view name = file.substr(position, 4), rest = file.substr(position + 8);
    const uint64_t size = number_in(file, position + 4, 4);
    const bool is_unfinished = size == 0 && number_in(file, 4, 4) + 8 != file.size();
    if (name == "data") return decoded(format, rest.substr(0, size == UINT32_MAX || is_unfinished ? long_size : size));
    if (name == "fmt ") format = rest.substr(0, size);
    if (name == "ds64" && rest.size() >= 16) long_size = number_in(rest, 8, 8);
    position += 8 + size + size % 2;
  }
  throw refusal("the WAV file has no data");
}

// By a sinc under a Blackman window, which is tabulated and interpolated.
inline std::vector<float> resampled(Sound sound, int64_t rate) {
  if (sound.rate == rate) return std::move(sound.samples);
  constexpr int kZeros = 32, kSteps = 512;  // on each side; between two zeros
  std::vector<double> filter(kZeros * kSteps + 2, 0.);
  for (int i = 0; i < kZeros * kSteps; ++i) {
    const double angle = M_PI * i / kSteps;
    filter[i] = (i ? sin(angle) / angle : 1) * (0.42 + 0.5 * cos(angle / kZeros) + 0.08 * cos(2 * angle / kZeros));
  }
  const int64_t count = sound.samples.size();
  const double cutoff = 0.97 * std::min(1., double(rate) / sound.rate), reach = kZeros / cutoff;
  std::vector<float> result((count * rate + sound.rate - 1) / sound.rate);
  for (size_t i = 0; i < result.size(); ++i) {
    const double centre = double(i) * sound.rate / rate;
    double sum = 0;
    for (int64_t j = std::max<int64_t>(ceil(centre - reach), 0), last = std::min<int64_t>(centre + reach, count - 1); j <= last; ++j) {
      const double place = fabs(j - centre) * cutoff * kSteps;
      const int step = std::min(int(place), kZeros * kSteps);
      sum += sound.samples[j] * (filter[step] + (place - step) * (filter[step + 1] - filter[step]));
    }
    result[i] = float(sum * cutoff);
  }
  return result;
}

}  // namespace ait::wav
