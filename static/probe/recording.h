// What the probe's generated file gives it: the kernels, and the arguments of each launch of a call.
#pragma once

#include "runtime/program.h"

namespace probe {

void record(int64_t number, std::initializer_list<const void*> pointers, std::initializer_list<int64_t> dims);

}  // namespace probe

extern "C" {
extern ait::Kernel* const ait_kernels[];
void ait_record(ait::Frame& frame);
}
