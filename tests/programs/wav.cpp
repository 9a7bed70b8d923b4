// Turns the WAV file on standard input into floats at 16 kHz.
#include <iostream>
#include <iterator>

#include "tasks/wav.h"

int main() {
  const std::string file(std::istreambuf_iterator<char>(std::cin), {});
  const std::vector<float> samples = ait::wav::resampled(ait::wav::read(file), 16000);
  std::cout.write(reinterpret_cast<const char*>(samples.data()), samples.size() * sizeof(float));
}
