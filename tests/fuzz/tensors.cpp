// Whatever the reader accepts must survive being written and read again.
#include <stdlib.h>

#include "runner/tensors.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  runner::Tensors tensors;
  try {
    tensors = runner::read_tensors({data, size});
  } catch (const std::runtime_error&) {
    return 0;
  }
  for (const auto& [name, tensor] : tensors) {
    if (int64_t(tensor.bytes.size()) != ait::byte_count(tensor.form)) abort();
  }
  const std::string written = runner::write_tensors(tensors);
  if (runner::write_tensors(runner::read_tensors(written)) != written) abort();
  return 0;
}
