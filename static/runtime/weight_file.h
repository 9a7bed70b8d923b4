// Checks the bytes of an external weights file, as aitbuild/formats/weight_file.py writes them.
#pragma once

#include <inttypes.h>
#include <string.h>

#include "runtime/crc32.h"
#include "runtime/pieces.h"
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

// Its parts come in order: the header, then each byte of the weights once, then `finish`.
class WeightCheck {
 public:
  // `start` holds the header, unless the file is too short for one.
  ait_status check_header(const char* start, size_t file_size, const char* path) {
    path_ = path;
    if (file_size >= kWeightHeaderBytes) memcpy(&header_, start, sizeof header_);
    if (memcmp(header_.magic, "AITWEIGH", 8)) return fail(AIT_BAD_WEIGHTS, "%s is not a weights file of aitbuild", path);
    if (header_.format != 1)
      return fail(AIT_WRONG_WEIGHTS, "%s has format %" PRIu32 ", and this library reads format 1", path, header_.format);
    if (header_.bytes != file_size - kWeightHeaderBytes) return fail(AIT_BAD_WEIGHTS, "%s is cut short or too long", path);
    constexpr size_t kChecked = offsetof(WeightHeader, bytes);
    checksum_.add(start + kChecked, kWeightHeaderBytes - kChecked, header_.bytes);
    return AIT_OK;
  }

  bool is_packed_for(const char* layout, uint64_t bytes) const {
    return header_.bytes == bytes && !memcmp(header_.layout, layout, sizeof header_.layout);
  }

  // Any thread may call it.
  void add(const char* data, Pieces::Piece piece) {
    checksum_.add(data, piece.size, header_.bytes - piece.offset - piece.size);
  }

  void add_all(const char* weights) {
    Pieces pieces(header_.bytes);
    pieces.share([&] {
      while (const Pieces::Piece piece = pieces.take()) {
        populate(weights + piece.offset, piece.size);
        add(weights + piece.offset, piece);
      }
    });
  }

  ait_status finish(const char* layout, uint64_t bytes) const {
    if (header_.checksum != checksum_.value())
      return fail(AIT_BAD_WEIGHTS, "%s is damaged: its checksum does not match", path_);
    if (!is_packed_for(layout, bytes))
      return fail(AIT_WRONG_WEIGHTS, "%s was packed for another model, target or precision than this library's", path_);
    return AIT_OK;
  }

 private:
  WeightHeader header_ = {};
  crc::Checksum checksum_;
  const char* path_ = nullptr;
};

}  // namespace ait
