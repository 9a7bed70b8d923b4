// Requests on one stream, and their answers on another. docs/runner.md has the protocol.
#pragma once

#include "runner/tensors.h"

namespace runner {

constexpr std::string_view kGreeting = "aitbuild runner 1\n";

struct Message {
  std::string word;  // up to 8 letters
  std::string body;
};

// False at the end of the stream. The body grows as it arrives, so a false length costs no memory.
inline bool read_message(FILE* from, uint64_t most_bytes, Message* message) {
  char head[16], piece[1 << 16];
  const size_t got = fread(head, 1, sizeof head, from);
  if (got == 0) return false;
  if (got < sizeof head) throw std::runtime_error("a request is cut short");
  const uint64_t length = read_length({head + 8, 8});
  if (length > most_bytes) throw std::runtime_error("a request is longer than any that the model can take");
  *message = {{head, strnlen(head, 8)}, {}};
  while (const size_t wanted = std::min<uint64_t>(length - message->body.size(), sizeof piece)) {
    if (fread(piece, 1, wanted, from) < wanted) throw std::runtime_error("a request is cut short");
    message->body.append(piece, wanted);
  }
  return true;
}

inline void write_all(FILE* to, std::string_view bytes) {
  if (fwrite(bytes.data(), 1, bytes.size(), to) < bytes.size() || fflush(to)) throw std::runtime_error("cannot write");
}

// A request that fails gets an answer, and the next is served. A broken stream ends the service.
template <class Service>
void serve(FILE* from, FILE* to, uint64_t most_bytes, Service& service) {
  write_all(to, kGreeting);
  for (Message request; read_message(from, most_bytes, &request);) {
    Message answer{"ok", ""};
    try {
      if (request.word == "describe") answer.body = service.metadata();
      else if (request.word == "reset") service.reset();
      else if (request.word == "run") answer.body = write_tensors(service.run(read_tensors(request.body)));
      else throw std::runtime_error("there is no such request");
    } catch (const std::exception& error) {
      answer = {"error", error.what()};
    }
    answer.word.resize(8);
    write_all(to, answer.word + length_bytes(answer.body.size()));
    write_all(to, answer.body);
  }
}

}  // namespace runner
