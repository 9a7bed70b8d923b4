// Writes and checks the header of a saved state. docs/functions.md has the format.
#pragma once

#include <inttypes.h>
#include <string.h>

#include "runtime/crc32.h"
#include "runtime/program.h"
#include "runtime/status.h"

namespace ait::saved_state {

constexpr uint32_t kFormat = 1;

inline uint32_t checksum_of(const char* saved, size_t bytes) {
  constexpr size_t kChecked = offsetof(SavedStateHeader, layout);
  crc::Checksum checksum;
  checksum.add(saved + kChecked, bytes - kChecked, 0);
  return checksum.value();
}

// The state already lies after the header's place.
inline void write_header(const Program& program, char* saved) {
  SavedStateHeader header = {{'A', 'I', 'T', 'S', 'T', 'A', 'T', 'E'}, kFormat, 0, {}};
  memcpy(header.layout, program.state_layout, sizeof header.layout);
  memcpy(saved, &header, sizeof header);
  header.checksum = checksum_of(saved, program.info.saved_state_bytes);
  memcpy(saved, &header, sizeof header);
}

inline ait_status check(const Program& program, const char* saved, size_t bytes) {
  SavedStateHeader header = {};
  if (bytes >= sizeof header) memcpy(&header, saved, sizeof header);
  if (memcmp(header.magic, "AITSTATE", sizeof header.magic)) return fail(AIT_BAD_STATE, "this is not a saved state");
  if (header.format != kFormat)
    return fail(AIT_BAD_STATE, "the saved state has format %" PRIu32 ", and this library reads format 1", header.format);
  const bool is_for_this_model = !memcmp(header.layout, program.state_layout, sizeof header.layout);
  if (is_for_this_model && bytes != size_t(program.info.saved_state_bytes))
    return fail(AIT_BAD_STATE, "the saved state has %zu bytes, not %" PRId64, bytes, program.info.saved_state_bytes);
  if (header.checksum != checksum_of(saved, bytes))
    return fail(AIT_BAD_STATE, "the saved state is damaged: its checksum does not match");
  return is_for_this_model ? AIT_OK : fail(AIT_BAD_STATE, "the state was saved by a library with other buffers, or another precision");
}

}  // namespace ait::saved_state
