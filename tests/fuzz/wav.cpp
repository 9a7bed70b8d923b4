// A file is refused, or gives as many samples as its length allows.
#include <stdlib.h>

#include "tasks/wav.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  try {
    if (ait::wav::resampled(ait::wav::read({data, size}), 16000).size() > 16 * size) abort();
  } catch (const ait::Failure&) {
  }
  return 0;
}
