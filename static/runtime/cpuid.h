// Asks an x86 CPU for a feature. The compilers' own check finds none on a CPU whose vendor they do not know.
#pragma once

#include <cpuid.h>
#include <stdint.h>

namespace ait::cpuid {

enum Register { kEax, kEbx, kEcx, kEdx };

// Whether CPUID's answer has any of the bits in `mask`.
inline bool reports(uint32_t leaf, uint32_t subleaf, Register answer, uint32_t mask) {
  unsigned answers[4] = {};
  return __get_cpuid_count(leaf, subleaf, &answers[kEax], &answers[kEbx], &answers[kEcx], &answers[kEdx]) &&
         (answers[answer] & mask);
}

// Whether the operating system saves all these groups of registers, which are bits of XCR0.
inline bool saves(uint32_t groups) {
  if (!reports(1, 0, kEcx, bit_OSXSAVE)) return false;  // XGETBV would be an illegal instruction
  uint32_t low, high;
  asm volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return (low & groups) == groups;
}

}  // namespace ait::cpuid
