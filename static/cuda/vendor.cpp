#include "gpu/vendor.h"

#include "runtime/status.h"

namespace ait::vendor {

const char* const kNoDevice = "no usable NVIDIA GPU and driver";

bool means_no_device(cudaError_t error) {
  return error == cudaErrorNoDevice || error == cudaErrorInsufficientDriver || error == cudaErrorStubLibrary;
}

ait_status check_architecture(const Variant& variant, const char* all_targets, int number) {
  int major = 0, minor = 0;
  AIT_TRY(check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, number), "querying the GPU"));
  AIT_TRY(check(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, number), "querying the GPU"));
  const int found = 10 * major + minor, built = variant.compute_capability;
  if (found == built || (found > built && variant.runs_on_later)) return AIT_OK;
  return fail(AIT_WRONG_DEVICE, "the library was built for %s, and GPU %d is sm_%d", all_targets, number, found);
}

ait_status describe(int number, Context* context) {
  AIT_TRY(check(cudaDeviceGetAttribute(&context->multiprocessors, cudaDevAttrMultiProcessorCount, number),
                "querying the GPU"));
  const auto look_up = [](const char* name, auto* function) {
    return check(cudaGetDriverEntryPointByVersion(name, reinterpret_cast<void**>(function), 12000, cudaEnableDefault, nullptr),
                 "looking up a driver function");
  };
  AIT_TRY(look_up("cuTensorMapEncodeTiled", &context->encode_tensor_map));
  return look_up("cuTensorMapEncodeIm2col", &context->encode_window_map);
}

bool replays_graphs() { return true; }

void destroy_graph(cudaGraphExec_t graph) { cudaGraphExecDestroy(graph); }  // a launch in flight still completes

cudaError_t allocate_flags(void** data, size_t bytes) { return cudaHostAlloc(data, bytes, cudaHostAllocMapped); }

void release_flags(void* data) { cudaFreeHost(data); }

}  // namespace ait::vendor
