// Checks a call's tensors against a function's signature. Every message names the tensor.
#pragma once

#include <inttypes.h>
#include <string.h>

#include "runtime/program.h"
#include "runtime/status.h"
#include "runtime/types.h"

namespace ait {

using Port = ait_tensor_info;

// Counting the inputs and then the outputs.
inline const Port& port_of(const Function& function, int number) {
  return number < function.info.input_count ? function.info.inputs[number] : function.info.outputs[number - function.info.input_count];
}

inline ait_status find_function(const Program& program, int number, const Function** function) {
  if (number < 0 || number >= program.functions.count)
    return fail(AIT_BAD_OPTION, "there is no function %d: the model has %d", number, program.functions.count);
  *function = &program.functions[number];
  return AIT_OK;
}

inline ait_status check_count(const Function& function, const char* role, const void* tensors, int given, int expected) {
  const char* subject = strcmp(function.info.name, "forward") ? function.info.name : "the model";
  if (given != expected) return fail(AIT_WRONG_COUNT, "%s has %d %s, not %d", subject, expected, role, given);
  return tensors || !given ? AIT_OK : fail(AIT_NULL_POINTER, "the array of %s is null", role);
}

inline ait_status check_form(const char* role, const Port& port, const ait_tensor& tensor) {
  if (tensor.dtype != port.dtype) {
    return fail(AIT_WRONG_DTYPE, "%s '%s' must be %s, not %s", role, port.name, describe(port.dtype).name,
                describe(tensor.dtype).name);
  }
  if (tensor.rank == port.rank) return AIT_OK;
  return fail(AIT_WRONG_RANK, "%s '%s' must have rank %d, not %d", role, port.name, port.rank, tensor.rank);
}

inline ait_status check_size(const char* role, const Port& port, int axis, int64_t given, int64_t expected) {
  if (given == expected) return AIT_OK;
  return fail(AIT_WRONG_SIZE, "%s '%s' must have size %" PRId64 " on axis %d, not %" PRId64, role, port.name,
              expected, axis, given);
}

inline ait_status bind_axis(const Function& function, const Port& port, int axis, int64_t size, int64_t* dims) {
  const ait_extent& extent = port.shape[axis];
  if (extent.dim < 0) return check_size("input", port, axis, size, extent.offset);
  const ait_dim_info& dim = function.info.dims[extent.dim];
  const int64_t least = extent.scale * dim.min + extent.offset, most = extent.scale * dim.max + extent.offset;
  const int64_t step = extent.scale * dim.multiple_of;
  if (size < least || size > most || (size - least) % step) {
    return fail(AIT_DIM_OUT_OF_RANGE,
                "input '%s' has size %" PRId64 " on axis %d (dim '%s'), which was built for %" PRId64 " to %" PRId64
                " in steps of %" PRId64,
                port.name, size, axis, dim.name, least, most, step);
  }
  const int64_t units = (size - extent.offset) / step, before = dims[extent.dim];
  dims[extent.dim] = units;
  if (before < 0 || before == units) return AIT_OK;
  return fail(AIT_DIMS_DISAGREE,
              "input '%s' makes dim '%s' %" PRId64 " on axis %d, but an earlier axis made it %" PRId64, port.name,
              dim.name, units * dim.multiple_of, axis, before * dim.multiple_of);
}

// Finds the dims from the inputs' shapes, and from them each output's type and shape.
inline ait_status infer(const Function& function, List<ait_tensor> inputs, int64_t* dims, ait_tensor* outputs) {
  AIT_TRY(check_count(function, "inputs", inputs.items, inputs.count, function.info.input_count));
  for (int dim = 0; dim < function.info.dim_count; ++dim) dims[dim] = -1;
  for (int i = 0; i < inputs.count; ++i) {
    AIT_TRY(check_form("input", function.info.inputs[i], inputs[i]));
    for (int axis = 0; axis < inputs[i].rank; ++axis) {
      AIT_TRY(bind_axis(function, function.info.inputs[i], axis, inputs[i].shape[axis], dims));
    }
  }
  if (const char* condition = function.broken_condition(dims)) return fail(AIT_UNSUPPORTED_SIZE, "%s", condition);
  for (int i = 0; i < function.info.output_count; ++i) {
    outputs[i] = {outputs[i].data, function.info.outputs[i].dtype, function.info.outputs[i].rank, {}};
  }
  function.output_shapes(dims, outputs);
  return AIT_OK;
}

inline ait_status check_outputs(const Function& function, List<ait_tensor> outputs, const ait_tensor* expected) {
  AIT_TRY(check_count(function, "outputs", outputs.items, outputs.count, function.info.output_count));
  for (int i = 0; i < outputs.count; ++i) {
    AIT_TRY(check_form("output", function.info.outputs[i], outputs[i]));
    for (int axis = 0; axis < outputs[i].rank; ++axis) {
      AIT_TRY(check_size("output", function.info.outputs[i], axis, outputs[i].shape[axis], expected[i].shape[axis]));
    }
  }
  return AIT_OK;
}

// `buffers` and `bytes` hold the inputs and then the outputs. Those that are only read may overlap.
inline ait_status check_buffers(const Function& function, void* const* buffers, const int64_t* bytes) {
  const int inputs = function.info.input_count;
  const auto role = [&](int i) { return i < inputs ? "input" : "output"; };
  const auto port = [&](int i) -> const Port& { return port_of(function, i); };
  const auto start = [&](int i) { return reinterpret_cast<uintptr_t>(buffers[i]); };
  for (int i = 0; i < inputs + function.info.output_count; ++i) {
    if (!bytes[i]) continue;
    if (!buffers[i]) return fail(AIT_NULL_POINTER, "%s '%s' has a null data pointer", role(i), port(i).name);
    if (start(i) % describe(port(i).dtype).size) {
      return fail(AIT_MISALIGNED, "%s '%s' is not aligned to its element size", role(i), port(i).name);
    }
    for (int other = 0; other < i; ++other) {
      if (!port(i).is_written && !port(other).is_written) continue;
      if (bytes[other] && start(i) < start(other) + bytes[other] && start(other) < start(i) + bytes[i]) {
        return fail(AIT_OVERLAP, "%s '%s' overlaps %s '%s'", role(i), port(i).name, role(other), port(other).name);
      }
    }
  }
  return AIT_OK;
}

}  // namespace ait
