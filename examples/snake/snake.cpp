#include "snake.h"

#include "ait_operator.h"

extern "C" ait_status acme_snake(const ait_tensor* inputs, int32_t, const ait_tensor* outputs, int32_t,
                                 const ait_operator_context* context) {
  if (inputs[0].dtype != AIT_FLOAT32) return AIT_WRONG_DTYPE;
  const auto *x = static_cast<const float*>(inputs[0].data), *alpha = static_cast<const float*>(inputs[1].data);
  auto* y = static_cast<float*>(outputs[0].data);
  const int64_t channels = inputs[0].shape[1], length = inputs[0].shape[2];
  const float epsilon = context->arguments[0].reals[0];

  auto one_row = [&](int64_t row) {
    for (int64_t i = row * length; i < (row + 1) * length; ++i) y[i] = snake(x[i], alpha[row % channels], epsilon);
  };
  const auto task = [](void* closure, int64_t row) { (*static_cast<decltype(one_row)*>(closure))(row); };
  context->parallel_for(context, inputs[0].shape[0] * channels, task, &one_row);
  return AIT_OK;
}
