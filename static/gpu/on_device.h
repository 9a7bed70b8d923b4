// Works on the model's GPU, and leaves the calling thread as it found it.
#pragma once

#include "gpu/vendor.h"

namespace ait {

// It disturbs neither the caller's choice of device or context, nor a graph capture of theirs.
class OnDevice {
 public:
  // Exchanging the mode needs a context. With none current, CUDA would make one on GPU 0.
  explicit OnDevice(int number) : error_(vendor::select_device(number, &before_)) {
    if (!error_) (void)AIT_GPU(ThreadExchangeStreamCaptureMode)(&mode_);
  }
  OnDevice(const OnDevice&) = delete;

  ~OnDevice() {
    if (error_) return;
    (void)AIT_GPU(ThreadExchangeStreamCaptureMode)(&mode_);
    vendor::restore(before_);
  }

  AIT_GPU(Error_t) error() const { return error_; }
  ait_status status() const { return check(error_, "selecting the GPU"); }

 private:
  Selection before_ = {};
  const AIT_GPU(Error_t) error_;
  AIT_GPU(StreamCaptureMode) mode_ = AIT_GPU(StreamCaptureModeRelaxed);
};

}  // namespace ait
