// A mark that outlived its session would make each of the program's own first touches there cost a huge page.
#include <malloc.h>

#include <cstdio>
#include <fstream>
#include <string>

#include "model.h"

int marked_ranges() {
  std::ifstream ranges("/proc/self/smaps");
  int count = 0;
  for (std::string line; std::getline(ranges, line);) count += !line.rfind("VmFlags:", 0) && line.find(" hg") != line.npos;
  return count;
}

int main() {
  mallopt(M_MMAP_MAX, 0), mallopt(M_TRIM_THRESHOLD, -1);  // a heap with room for large blocks, as an old process has
  const aitbuild::Model model(model_api());
  const int before = marked_ranges();
  int during;
  {
    const aitbuild::Session session(model);
    during = marked_ranges();
  }
  if (during <= before || marked_ranges() != before)
    std::printf("marked ranges: %d before, %d with a session, %d after\n", before, during, marked_ranges());
}
