// A caller may have been compiled with an older, shorter struct of options or a newer, longer one.
#pragma once

#include <string.h>

#include "runtime/status.h"

namespace ait {

template <class Options>
ait_status read_options(const Options* given, Options* options) {
  *options = {};
  if (!given) return AIT_OK;
  if (given->struct_size < sizeof given->struct_size)
    return fail(AIT_BAD_OPTION, "the options' struct_size is not set");
  memcpy(options, given, given->struct_size < sizeof(Options) ? given->struct_size : sizeof(Options));
  return AIT_OK;
}

}  // namespace ait
