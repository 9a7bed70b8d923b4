// Copies a model's weights to its GPU. Each thread fills a small buffer, sends it, and takes the next piece.
#pragma once

#include <stdlib.h>

#include "gpu/graph_cache.h"
#include "gpu/on_device.h"
#include "runtime/weights.h"

namespace ait {

// A GPU copies far quicker from pinned memory. For few weights, pinning would cost more than it saves.
class StagingBuffers {
 public:
  StagingBuffers(size_t bytes, bool should_pin) {
    is_pinned_ = should_pin && vendor::allocate_pinned(&data_, bytes) == AIT_GPU(Success);
    if (should_pin && !is_pinned_) (void)AIT_GPU(GetLastError)();
    if (!is_pinned_) data_ = aligned_alloc(kPageBytes, bytes);
  }
  StagingBuffers(const StagingBuffers&) = delete;

  ~StagingBuffers() {
    if (is_pinned_) {
      const std::lock_guard<std::mutex> alone(capture_mutex);
      vendor::release_pinned(data_);
    } else {
      free(data_);
    }
  }

  bool exist() const { return data_; }
  char* take() { return static_cast<char*>(data_) + taken_++ * Pieces::kBytes; }

 private:
  static constexpr size_t kPageBytes = 4096;  // on some CPUs, reading a file to any other address is much slower

  void* data_ = nullptr;
  bool is_pinned_;
  std::atomic<int> taken_{0};
};

// One thread's part. Its stream waits for the default one, on which the caller may just have used the memory.
inline AIT_GPU(Error_t) send_pieces(int device, Weights& weights, Pieces& pieces, char* buffer, char* to) {
  const OnDevice on(device);
  if (on.error()) return on.error();
  AIT_GPU(Stream_t) stream = nullptr;
  AIT_GPU(Error_t) error = AIT_GPU(StreamCreateWithFlags)(&stream, AIT_GPU(StreamDefault));
  if (error) return error;
  for (Pieces::Piece piece; !error && (piece = pieces.take()) && weights.read(piece, buffer);) {
    error = AIT_GPU(MemcpyAsync)(to + piece.offset, buffer, piece.size, AIT_GPU(MemcpyHostToDevice), stream);
    if (!error) error = AIT_GPU(StreamSynchronize)(stream);
  }
  (void)AIT_GPU(StreamDestroy)(stream);
  return error;
}

// The calling thread is on the device already.
inline ait_status upload(int device, Weights& weights, char* to, size_t bytes) {
  Pieces pieces(bytes);
  StagingBuffers buffers(pieces.threads() * Pieces::kBytes, /*should_pin=*/bytes >= Pieces::kBytesPerThread);
  if (!buffers.exist()) return fail(AIT_OUT_OF_MEMORY, "the process is out of memory");
  std::atomic<int> failure{AIT_GPU(Success)};
  pieces.share([&] {
    if (const int error = send_pieces(device, weights, pieces, buffers.take(), to)) {
      failure = error;
      pieces.abandon();
    }
  });
  AIT_TRY(check(failure, "copying the weights"));
  return weights.finish_reading();
}

}  // namespace ait
