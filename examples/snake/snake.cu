// For CUDA and for HIP.
#ifdef __HIP_PLATFORM_AMD__
#include <hip/hip_runtime.h>
using Stream = hipStream_t;
#else
using Stream = cudaStream_t;
#endif

#define ON_DEVICE __device__
#include "ait_operator.h"
#include "snake.h"

__global__ void snake_rows(const float* x, const float* alpha, float* y, int64_t channels, int64_t length, float epsilon) {
  const int64_t start = blockIdx.x * length;
  for (int64_t i = threadIdx.x; i < length; i += blockDim.x) y[start + i] = snake(x[start + i], alpha[blockIdx.x % channels], epsilon);
}

extern "C" ait_status acme_snake(const ait_tensor* inputs, int32_t, const ait_tensor* outputs, int32_t,
                                 const ait_operator_context* context) {
  if (inputs[0].dtype != AIT_FLOAT32) return AIT_WRONG_DTYPE;
  const int64_t channels = inputs[0].shape[1], length = inputs[0].shape[2];
  snake_rows<<<inputs[0].shape[0] * channels, 256, 0, static_cast<Stream>(context->stream)>>>(
      static_cast<const float*>(inputs[0].data), static_cast<const float*>(inputs[1].data),
      static_cast<float*>(outputs[0].data), channels, length, context->arguments[0].reals[0]);
  return AIT_OK;
}
