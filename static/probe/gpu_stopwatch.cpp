// The host's clock would also count the wait for a GPU that other processes use, which can be many times the work.
#include <stdexcept>

#include "gpu/runtime.h"
#include "probe/stopwatch.h"

namespace {

void require(AIT_GPU(Error_t) error) {
  if (error != AIT_GPU(Success)) throw std::runtime_error(AIT_GPU(GetErrorString)(error));
}

AIT_GPU(Event_t) new_event() {
  AIT_GPU(Event_t) event = nullptr;
  require(AIT_GPU(EventCreateWithFlags)(&event, AIT_GPU(EventDefault)));
  return event;
}

}  // namespace

double probe::seconds_of(const std::function<void()>& start_work) {
  static const AIT_GPU(Event_t) start = new_event(), end = new_event();
  require(AIT_GPU(EventRecord)(start, nullptr));
  start_work();
  require(AIT_GPU(EventRecord)(end, nullptr));
  require(AIT_GPU(EventSynchronize)(end));
  float milliseconds = 0;
  require(AIT_GPU(EventElapsedTime)(&milliseconds, start, end));
  return milliseconds * 1e-3;
}
