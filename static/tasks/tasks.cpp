// The C API of the tokenizer and the tasks.
#include "tasks/tasks.h"

#include <math.h>

#include <new>

#include "runtime/options.h"
#include "tasks/embedder.h"
#include "tasks/generator.h"
#include "tasks/transcriber.h"
#include "tasks/wav.h"
#include "tokenizer/chat.h"

extern "C" const char* const ait_tables;

namespace ait {
namespace {

// What all of a library's sessions share.
struct Shared {
  const Tables tables{ait_tables}, task = tables["task"];
  const std::string kind{task.text("kind")};
  const std::unique_ptr<const Tokenizer> tokenizer{tables.has("tokenizer") ? new Tokenizer(tables["tokenizer"]) : nullptr};
  const ChatFormat chat{tables["tokenizer"]};
  const ait_task_info info{sizeof(ait_task_info), kind.c_str(), tokenizer != nullptr, int32_t(task.number("sequences")),
                           task.number("context"), task.number("embedding_size"), task.number("sample_rate")};
};

// It is made when the library loads, so that no thread or forked child can meet it half made.
const Shared& shared() {
  static const Shared kShared;
  return kShared;
}
[[maybe_unused]] const Shared& kMadeEarly = shared();

template <class Work>
ait_status guarded(const Work& work) {
  try {
    work();
    return AIT_OK;
  } catch (const Failure& failure) {
    return fail(failure.status, "%s", failure.message.c_str());
  } catch (const std::bad_alloc&) {
    return fail(AIT_OUT_OF_MEMORY, "the process is out of memory");
  }
}

const Tokenizer& tokenizer() {
  if (!shared().tokenizer) throw Failure{AIT_BAD_OPTION, "this library has no tokenizer, and so takes only ids"};
  return *shared().tokenizer;
}

template <class Worker>
Worker& worker_for(Session* session, const std::string& kind) {
  if (shared().kind != kind) throw Failure{AIT_BAD_OPTION, "this library was not built with `task: " + kind + "`"};
  std::unique_ptr<TaskWorker>& worker = worker_of(required(session, "session"));
  if (!worker) worker = std::make_unique<Worker>(session, shared().task, shared().tokenizer.get());
  return static_cast<Worker&>(*worker);
}

Generator& generator_for(Session* session) { return worker_for<Generator>(session, "generate"); }

template <class T>
Span<T> span_of(const T* items, size_t count, const char* name) {
  return {count ? required(items, name) : items, count};
}

template <class Options>
Options options_from(const Options* given) {
  Options options;
  require_ok(read_options(given, &options));
  return options;
}

void require_room(size_t needed, size_t capacity, const char* things) {
  if (needed > capacity) throw Failure{AIT_TOO_SMALL, "there is room for " + decimal(capacity) + " " + things + ", and " + decimal(needed) + " are needed"};
}

const ait_task_info* info() { return &shared().info; }

ait_status tokenize(ait_text text, const ait_text* pair, int64_t* ids, int64_t* types, size_t capacity, size_t* count) {
  return guarded([&] {
    *required(count, "count") = 0;
    const bool is_pair = pair && pair->size;
    const Ids first = tokenizer().encode(require_utf8(text, "the text")), second = is_pair ? tokenizer().encode(require_utf8(*pair, "the pair")) : Ids();
    Ids kinds;
    const Ids all = tokenizer().framed(first, is_pair ? &second : nullptr, types ? &kinds : nullptr);
    require_room(*count = all.size(), capacity, "ids");
    if (!all.empty()) std::copy(all.begin(), all.end(), required(ids, "ids"));
    if (types) std::copy(kinds.begin(), kinds.end(), types);
  });
}

ait_status detokenize(const int64_t* ids, size_t count, char* text, size_t capacity, size_t* size) {
  return guarded([&] {
    *required(size, "size") = 0;
    Decoder decoder(tokenizer().spelling(), /*streams=*/false);
    for (const int64_t id : span_of(ids, count, "ids")) {
      if (id < 0) throw Failure{AIT_INDEX_OUT_OF_RANGE, "the id " + decimal(id) + " is negative"};
      decoder.add(id);
    }
    decoder.finish();
    require_room((*size = decoder.text().size()) + 1, capacity, "bytes");
    memcpy(required(text, "text"), decoder.text().c_str(), *size + 1);
  });
}

ait_status tokenize_messages(const ait_message* messages, size_t message_count, int64_t* ids, size_t capacity, size_t* count) {
  return guarded([&] {
    *required(count, "count") = 0;
    if (!message_count) throw Failure{AIT_BAD_OPTION, "there are no messages"};
    const Ids all = shared().chat.encode(tokenizer(), span_of(messages, message_count, "messages"));
    require_room(*count = all.size(), capacity, "ids");
    if (!all.empty()) std::copy(all.begin(), all.end(), required(ids, "ids"));
  });
}

Ids tokens_of(const ait_prompt& prompt) {
  const int forms = int(prompt.text.size != 0) + int(prompt.token_count != 0) + int(prompt.message_count != 0);
  if (forms > 1) throw Failure{AIT_BAD_OPTION, "a prompt has text, tokens or messages, and not several of them"};
  if (prompt.message_count) return shared().chat.encode(tokenizer(), span_of(prompt.messages, prompt.message_count, "messages"));
  if (prompt.text.data && !prompt.token_count) return tokenizer().framed(tokenizer().encode(require_utf8(prompt.text, "the prompt")), nullptr, nullptr);
  if (prompt.text.size) required(prompt.text.data, "the prompt");
  const Span<int64_t> tokens = span_of(prompt.tokens, prompt.token_count, "tokens");
  return Ids(tokens.begin(), tokens.end());
}

int32_t start(Session* session, const ait_prompt* prompt, const ait_generate_options* options, void* stream) {
  Generator& generator = generator_for(session);
  return generator.start(tokens_of(*required(prompt, "prompt")), options_from(options), stream);
}

ait_status generate(Session* session, const ait_prompt* prompt, const ait_generate_options* options, ait_generation* result, void* stream) {
  return guarded([&] {
    *required(result, "result") = Answer().result();
    const int32_t number = start(session, prompt, options, stream);
    Generator& generator = generator_for(session);
    const auto end = [&] { generator.release(number), *result = generator.answer(number).result(); };
    try {
      while (generator.answer(number).is_running()) generator.advance_for(HUGE_VAL, stream);
    } catch (...) {
      end();
      throw;
    }
    end();
    if (result->state == AIT_AT_FULL_CONTEXT)
      throw Failure{AIT_CONTEXT_FULL, "the context of " + decimal(generator.context()) + " tokens is full; the result has the text so far"};
  });
}

ait_status sequence_start(Session* session, const ait_prompt* prompt, const ait_generate_options* options, int32_t* sequence, void* stream) {
  return guarded([&] {
    *required(sequence, "sequence") = -1;
    *sequence = start(session, prompt, options, stream);
  });
}

ait_status advance_for(Session* session, double seconds, int32_t* running, void* stream) {
  return guarded([&] {
    *required(running, "running") = 0;
    *running = generator_for(session).advance_for(seconds, stream);
  });
}

ait_status advance(Session* session, int32_t* running, void* stream) { return advance_for(session, 0, running, stream); }

ait_status sequence_result(Session* session, int32_t sequence, ait_generation* result) {
  return guarded([&] { *required(result, "result") = generator_for(session).answer(sequence).result(); });
}

ait_status sequence_release(Session* session, int32_t sequence) {
  return guarded([&] { generator_for(session).release(sequence); });
}

ait_status sequence_length(Session* session, int32_t sequence, int64_t* length) {
  return guarded([&] { *required(length, "length") = generator_for(session).length(sequence); });
}

ait_status sequence_truncate(Session* session, int32_t sequence, int64_t length, void* stream) {
  return guarded([&] { generator_for(session).truncate(sequence, length, stream); });
}

ait_status embed(Session* session, const ait_text* texts, size_t count, const ait_embed_options* options, float* embeddings, void* stream) {
  return guarded([&] {
    Embedder& embedder = worker_for<Embedder>(session, "embed");
    embedder.embed(span_of(texts, count, "texts"), options_from(options).prompt_name, count ? required(embeddings, "embeddings") : nullptr, stream);
  });
}

ait_status transcribe(Session* session, const float* samples, size_t count, const ait_transcribe_options* options, ait_generation* result, void* stream) {
  return guarded([&] {
    *required(result, "result") = Answer().result();
    *result = worker_for<Transcriber>(session, "transcribe").transcribe(span_of(samples, count, "samples"), options_from(options), stream).result();
  });
}

ait_status transcribe_wav(Session* session, const void* file, size_t size, const ait_transcribe_options* options, ait_generation* result, void* stream) {
  std::vector<float> samples;
  AIT_TRY(guarded([&] {
    *required(result, "result") = Answer().result();
    worker_for<Transcriber>(session, "transcribe");
    samples = wav::resampled(wav::read({span_of(static_cast<const char*>(file), size, "file").data, size}), shared().info.sample_rate);
  }));
  return transcribe(session, samples.data(), samples.size(), options, result, stream);
}

}  // namespace

const ait_task_api kTaskApi{sizeof(ait_task_api), info, tokenize, detokenize, tokenize_messages, generate, sequence_start, advance,
                            sequence_result, sequence_release, sequence_length, sequence_truncate, embed, transcribe, transcribe_wav, advance_for};

}  // namespace ait
