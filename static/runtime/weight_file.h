// Checks the bytes of an external weights file, as aitbuild/weight_file.py writes them.
#pragma once

#include <inttypes.h>
#include <string.h>

#include "runtime/status.h"

namespace ait {

// Little-endian, and followed by zeros up to kWeightHeaderBytes.
struct WeightHeader {
  char magic[8];
  uint32_t format;
  uint32_t checksum;  // CRC-32 of all that follows this field
  uint64_t bytes;     // of the weights
  char layout[64];    // as Program::weight_layout
};
constexpr size_t kWeightHeaderBytes = 4096;

// As zlib's, eight bytes at a time.
inline uint32_t crc32(const char* data, size_t size) {
  uint32_t tables[8][256];
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t value = byte;
    for (int bit = 0; bit < 64; ++bit) {
      value = value >> 1 ^ (value & 1 ? 0xEDB88320 : 0);
      if (bit % 8 == 7) tables[bit / 8][byte] = value;
    }
  }
  uint32_t crc = ~0u;
  for (; size >= 8; data += 8, size -= 8) {
    uint64_t word;
    memcpy(&word, data, 8);
    word ^= crc, crc = 0;
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) crc ^= tables[7 - i][uint8_t(word >> 8 * i)];
  }
  for (; size; ++data, --size) crc = crc >> 8 ^ tables[0][uint8_t(crc ^ *data)];
  return ~crc;
}

inline ait_status check_weight_file(const char* data, size_t size, const char* path, const char* layout, uint64_t bytes) {
  WeightHeader header = {};
  if (size >= kWeightHeaderBytes) memcpy(&header, data, sizeof header);
  if (memcmp(header.magic, "AITWEIGH", 8)) return fail(AIT_BAD_WEIGHTS, "%s is not a weights file of aitbuild", path);
  if (header.format != 1)
    return fail(AIT_WRONG_WEIGHTS, "%s has format %" PRIu32 ", and this library reads format 1", path, header.format);
  if (header.bytes != size - kWeightHeaderBytes) return fail(AIT_BAD_WEIGHTS, "%s is cut short or too long", path);
  constexpr size_t kChecked = offsetof(WeightHeader, bytes);
  if (header.checksum != crc32(data + kChecked, size - kChecked))
    return fail(AIT_BAD_WEIGHTS, "%s is damaged: its checksum does not match", path);
  if (header.bytes != bytes || memcmp(header.layout, layout, sizeof header.layout))
    return fail(AIT_WRONG_WEIGHTS, "%s was packed for another model, target or precision than this library's", path);
  return AIT_OK;
}

}  // namespace ait
