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
template <class Answer>
void serve(FILE* from, FILE* to, uint64_t most_bytes, const Answer& answer_to) {
  write_all(to, kGreeting);
  for (Message request; read_message(from, most_bytes, &request);) {
    Message answer{"ok", ""};
    try {
      answer.body = answer_to(request);
    } catch (const std::exception& error) {
      answer = {"error", error.what()};
    }
    answer.word.resize(8);
    write_all(to, answer.word + length_bytes(answer.body.size()));
    write_all(to, answer.body);
  }
}

inline std::string refuse_request(const Message&) { throw std::runtime_error("there is no such request"); }

template <class Service, class Answer = decltype(&refuse_request)>
void serve_model(FILE* from, FILE* to, uint64_t most_bytes, Service& service, const Answer& answer_other = &refuse_request) {
  serve(from, to, most_bytes, [&](const Message& request) -> std::string {
    if (request.word == "describe") return service.metadata();
    if (request.word == "reset") return service.reset(), "";
    if (request.word == "seed") {
      if (request.body.size() != 8) throw std::runtime_error("a seed has 8 bytes");
      return service.seed(read_length(request.body)), "";
    }
    if (request.word == "save") return service.save();
    if (request.word == "restore") return service.restore(request.body), "";
    if (request.word == "run") return write_tensors(service.run(0, read_tensors(request.body)));
    if (request.word == "call") {
      const std::string_view body = request.body;
      if (body.size() < 8 || read_length(body) > INT32_MAX) throw std::runtime_error("a call begins with a function's number");
      return write_tensors(service.run(read_length(body), read_tensors(body.substr(8))));
    }
    return answer_other(request);
  });
}

}  // namespace runner
