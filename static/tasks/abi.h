#ifndef AIT_TASK_ABI_VERSION
#define AIT_TASK_ABI_VERSION 1

#include <string.h>

enum {
  AIT_CONTEXT_FULL = 23, /* a prompt, or a prompt and its answer, needs more tokens than the library's context has */
  AIT_BAD_TEXT = 25,     /* it is not UTF-8, or the chat template cannot take it */
  AIT_BAD_AUDIO = 26,    /* a WAV file is damaged or compressed, or a sample is not finite */
  AIT_TOO_SMALL = 27     /* a result does not fit; its size has been stored */
};

/* UTF-8. It need not end with a zero byte, and may hold some. */
typedef struct ait_text {
  const char* data;
  size_t size;
} ait_text;

static inline ait_text ait_text_of(const char* string) {
  const ait_text text = {string, strlen(string)};
  return text;
}

typedef struct ait_message {
  const char* role; /* "system", "user" or "assistant" */
  ait_text content;
} ait_message;

/* Give one of the three, and leave the others zero. For an encoder-decoder it is the source. */
typedef struct ait_prompt {
  ait_text text;
  const int64_t* tokens;
  size_t token_count;
  const ait_message* messages;
  size_t message_count;
} ait_prompt;

/* It gets each new part of the text, in whole characters, and returns 0 to go on. It must not call the session. */
typedef int32_t (*ait_text_callback)(void* context, ait_text part);

typedef struct ait_generate_options {
  size_t struct_size;
  int64_t max_tokens; /* new ones; by default, until an end token or a full context */
  float temperature;  /* by default the likeliest token is taken, and the next three do nothing */
  float top_p;
  int64_t top_k;
  uint64_t seed;
  ait_text_callback on_text;
  void* context;
} ait_generate_options;

typedef struct ait_embed_options {
  size_t struct_size;
  const char* prompt_name; /* one of the checkpoint's prompts, such as "query"; by default, its default one */
} ait_embed_options;

typedef struct ait_transcribe_options {
  size_t struct_size;
  const char* language; /* a code such as "fr"; by default it is detected */
  int32_t translates;   /* into English */
  int32_t has_timestamps; /* among the tokens; a recording longer than the model's window always has them */
  int64_t max_tokens;   /* for each window */
  ait_text_callback on_text;
  void* context;
} ait_transcribe_options;

enum {
  AIT_RUNNING = 0,
  AIT_ENDED = 1,       /* with an end token, or at the end of a recording */
  AIT_AT_MAX_TOKENS = 2,
  AIT_AT_FULL_CONTEXT = 3,
  AIT_STOPPED = 4      /* by on_text, by a failure, or since the session's state was replaced */
};

/* It points into the session, and holds until the session next generates or transcribes. */
typedef struct ait_generation {
  const int64_t* tokens; /* the new ones, with the end token if it came */
  size_t token_count;
  ait_text text; /* a zero byte follows it */
  int32_t state;
  size_t prompt_tokens, reused_tokens; /* the second were in the session already, and were not computed again */
} ait_generation;

/* Fields are only ever added, at the end. Those that a task does not have are zero. */
typedef struct ait_task_info {
  size_t struct_size;
  const char* kind; /* "generate", "embed" or "transcribe"; empty with only a tokenizer */
  int32_t has_tokenizer;
  int32_t sequences;
  int64_t context;
  int64_t embedding_size;
  int64_t sample_rate;
} ait_task_info;

/* The same functions without the library's name, for code that serves any model. They are only ever added. */
typedef struct ait_task_api {
  size_t struct_size;
  const ait_task_info* (*info)(void);
  ait_status (*tokenize)(ait_text, const ait_text*, int64_t*, int64_t*, size_t, size_t*);
  ait_status (*detokenize)(const int64_t*, size_t, char*, size_t, size_t*);
  ait_status (*tokenize_messages)(const ait_message*, size_t, int64_t*, size_t, size_t*);
  ait_status (*generate)(ait_session*, const ait_prompt*, const ait_generate_options*, ait_generation*, void*);
  ait_status (*sequence_start)(ait_session*, const ait_prompt*, const ait_generate_options*, int32_t*, void*);
  ait_status (*advance)(ait_session*, int32_t*, void*);
  ait_status (*sequence_result)(ait_session*, int32_t, ait_generation*);
  ait_status (*sequence_release)(ait_session*, int32_t);
  ait_status (*sequence_length)(ait_session*, int32_t, int64_t*);
  ait_status (*sequence_truncate)(ait_session*, int32_t, int64_t, void*);
  ait_status (*embed)(ait_session*, const ait_text*, size_t, const ait_embed_options*, float*, void*);
  ait_status (*transcribe)(ait_session*, const float*, size_t, const ait_transcribe_options*, ait_generation*, void*);
  ait_status (*transcribe_wav)(ait_session*, const void*, size_t, const ait_transcribe_options*, ait_generation*, void*);
  ait_status (*advance_for)(ait_session*, double, int32_t*, void*);
} ait_task_api;

#endif /* AIT_TASK_ABI_VERSION */
