#include "gpu/vendor.h"

#include <string.h>

#include "runtime/status.h"

namespace ait::vendor {

const char* const kNoDevice = "no usable AMD GPU and driver";

bool means_no_device(hipError_t error) { return error == hipErrorNoDevice || error == hipErrorInsufficientDriver; }

// HIP may end the process when it launches a kernel that has no code for the GPU, so this comes first.
ait_status check_architecture(const Variant& variant, const char* all_targets, int number) {
  hipDeviceProp_t properties;
  AIT_TRY(check(hipGetDeviceProperties(&properties, number), "querying the GPU"));
  char* found = properties.gcnArchName;
  found[strcspn(found, ":")] = 0;  // such as gfx90a:sramecc+:xnack-; our code runs with each feature on or off
  if (!strcmp(found, variant.architecture)) return AIT_OK;
  return fail(AIT_WRONG_DEVICE, "the library was built for %s, and GPU %d is %s", all_targets, number, found);
}

ait_status most_shared_memory(int number, int* bytes) {
  return check(hipDeviceGetAttribute(bytes, hipDeviceAttributeMaxSharedMemoryPerBlock, number), "querying the GPU");
}

ait_status describe(int number, Context* context) {
  return check(hipDeviceGetAttribute(&context->multiprocessors, hipDeviceAttributeMultiprocessorCount, number),
               "querying the GPU");
}

// HIP only notes a thread's device, and makes nothing on it.
hipError_t select_device(int number, Selection* before) {
  const hipError_t error = hipGetDevice(before);
  return error ? error : hipSetDevice(number);
}

void restore(Selection before) { (void)hipSetDevice(before); }

// HIP 5 warns that its graphs may have outstanding issues, so there kernels are launched one by one.
bool replays_graphs() {
  int version = 0;
  return hipRuntimeGetVersion(&version) == hipSuccess && version >= 60000000;
}

// HIP does not promise that a launch outlives its graph.
void destroy_graph(hipGraphExec_t graph) {
  (void)hipDeviceSynchronize();
  (void)hipGraphExecDestroy(graph);
}

// Without the second flag, an environment variable decides whether the GPU may cache the writes.
hipError_t allocate_pinned(void** data, size_t bytes) {
  return hipHostMalloc(data, bytes, hipHostMallocMapped | hipHostMallocCoherent);
}

void release_pinned(void* data) { (void)hipHostFree(data); }

}  // namespace ait::vendor
