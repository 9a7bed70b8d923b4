// The parts of the GPU back end in which CUDA and HIP differ by more than a name. A library links one of the two.
#pragma once

#include "gpu/runtime.h"
#include "runtime/program.h"

namespace ait::vendor {

extern const char* const kNoDevice;  // as a message

bool means_no_device(AIT_GPU(Error_t) error);
ait_status check_architecture(const Variant& variant, const char* all_targets, int number);
ait_status most_shared_memory(int number, int* bytes);  // that one block can have
ait_status describe(int number, Context* context);
bool replays_graphs();
void destroy_graph(AIT_GPU(GraphExec_t) graph);  // of which a launch may still be running

// These touch no other GPU than `number`. A failure leaves nothing to restore.
AIT_GPU(Error_t) select_device(int number, Selection* before);
void restore(Selection before);

// Host memory that the GPU reaches directly. A kernel's writes are seen once its stream has been waited for.
AIT_GPU(Error_t) allocate_pinned(void** data, size_t bytes);
void release_pinned(void* data);

}  // namespace ait::vendor

namespace ait {

ait_status check(int code, const char* doing);

}  // namespace ait
