#include "gpu/vendor.h"

#include "runtime/status.h"

namespace ait::vendor {
namespace {

// It needs no context, and makes none.
template <class Function>
cudaError_t look_up(const char* name, Function* function) {
  constexpr unsigned kVersion = 12000;  // of the function's interface
  const cudaError_t error =
      cudaGetDriverEntryPointByVersion(name, reinterpret_cast<void**>(function), kVersion, cudaEnableDefault, nullptr);
  return error || *function ? error : cudaErrorInsufficientDriver;
}

struct ContextFunctions {
  decltype(&cuCtxGetCurrent) get_current = nullptr;
  decltype(&cuCtxSetCurrent) set_current = nullptr;
  cudaError_t error = look_up("cuCtxGetCurrent", &get_current);

  ContextFunctions() {
    if (!error) error = look_up("cuCtxSetCurrent", &set_current);
  }
};

const ContextFunctions& driver() {
  static const ContextFunctions functions;
  return functions;
}

}  // namespace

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

ait_status most_shared_memory(int number, int* bytes) {
  return check(cudaDeviceGetAttribute(bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, number), "querying the GPU");
}

ait_status describe(int number, Context* context) {
  AIT_TRY(check(cudaDeviceGetAttribute(&context->multiprocessors, cudaDevAttrMultiProcessorCount, number),
                "querying the GPU"));
  AIT_TRY(check(cudaDeviceGetAttribute(&context->multiprocessor_shared_bytes, cudaDevAttrMaxSharedMemoryPerMultiprocessor, number),
                "querying the GPU"));
  AIT_TRY(check(look_up("cuTensorMapEncodeTiled", &context->encode_tensor_map), "looking up a driver function"));
  return check(look_up("cuTensorMapEncodeIm2col", &context->encode_window_map), "looking up a driver function");
}

// The runtime cannot name a thread's context if it has none or one of its own, so the driver is asked.
cudaError_t select_device(int number, Selection* before) {
  if (driver().error) return driver().error;
  if (driver().get_current(before) != CUDA_SUCCESS) return cudaErrorInitializationError;
  const cudaError_t error = cudaSetDevice(number);
  if (error) restore(*before);
  return error;
}

void restore(Selection before) {
  CUcontext current = nullptr;
  if (driver().get_current(&current) == CUDA_SUCCESS && current != before) driver().set_current(before);
}

bool replays_graphs() { return true; }

void destroy_graph(cudaGraphExec_t graph) { cudaGraphExecDestroy(graph); }  // a launch in flight still completes

cudaError_t allocate_pinned(void** data, size_t bytes) { return cudaHostAlloc(data, bytes, cudaHostAllocMapped); }

void release_pinned(void* data) { cudaFreeHost(data); }

}  // namespace ait::vendor
