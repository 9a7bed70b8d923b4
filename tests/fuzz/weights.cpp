// Each input is tried as it is, and with its checksum put right, which mutation alone would hardly ever do.
#include <stdlib.h>

#include <string>

#include "runtime/weight_file.h"

ait_status ait::fail(ait_status status, const char*, ...) { return status; }

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  const std::string layout(64, 'a');
  std::string mended(data, size);
  if (size >= 16) {
    const uint32_t checksum = ~ait::crc::extend_by_tables(~0u, data + 16, size - 16);
    memcpy(&mended[12], &checksum, 4);
  }
  for (const char* file : {data, static_cast<const char*>(mended.data())}) {
    ait::WeightCheck check;
    if (check.check_header(file, size, "file")) continue;
    check.add_all(file + ait::kWeightHeaderBytes);
    const bool is_accepted = check.finish(layout.c_str(), 256) == AIT_OK;
    if (is_accepted && (size != ait::kWeightHeaderBytes + 256 || memcmp(file, mended.data(), size))) abort();
  }
  return 0;
}
