// The vendor's runtime. AIT_GPU(Name) is cudaName or hipName, and a kernel's host side is given a Context.
#pragma once

#ifdef __HIP_PLATFORM_AMD__
#include "rocm/runtime.h"
#else
#include "cuda/runtime.h"
#endif
