/* Calls examples/speech through the C API. It reads mels and tokens, and writes the logits of each decode.
 * Usage: speech FRAMES TOKENS < inputs > logits */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "speech.h"

#define EXPECT(status, call) \
  if ((call) != (status)) return fprintf(stderr, "line %d: %s\n", __LINE__, speech_last_error()), 1

enum { kMels = 16, kVocabulary = 1000 };
static speech_model* model;
static ait_tensor token = {NULL, AIT_INT64, 1, {1}}, logits;

static int decode(speech_session* session, int64_t id) {
  float values[kVocabulary];
  EXPECT(AIT_OK, speech_memory_copy(model, token.data, &id, sizeof id));
  EXPECT(AIT_OK, speech_decode_run(session, &token, 1, &logits, 1, NULL));
  EXPECT(AIT_OK, speech_session_check(session, NULL));
  EXPECT(AIT_OK, speech_memory_copy(model, values, logits.data, sizeof values));
  return fwrite(values, sizeof values, 1, stdout) != 1;
}

int main(int count, char** words) {
  const int frames = atoi(words[count - 2]), tokens = atoi(words[count - 1]);
  const size_t mel_bytes = sizeof(float) * kMels * frames, saved_bytes = speech_info()->saved_state_bytes;
  char *heard = malloc(mel_bytes), *saved = malloc(saved_bytes);
  int64_t ids[32];
  ait_tensor mels = {NULL, AIT_FLOAT32, 2, {kMels, 0}};
  speech_session *session, *copy;
  mels.shape[1] = frames;
  EXPECT(1, fread(heard, mel_bytes, 1, stdin));
  EXPECT(1, fread(ids, sizeof *ids * tokens, 1, stdin));
  EXPECT(2, speech_info()->function_count);
  EXPECT(0, strcmp(speech_info()->functions[1]->name, "decode"));

  EXPECT(AIT_OK, speech_model_create(NULL, &model));
  EXPECT(AIT_OK, speech_session_create(model, NULL, &session));
  EXPECT(AIT_OK, speech_session_create(model, NULL, &copy));
  EXPECT(AIT_OK, speech_decode_output_shapes(model, &token, 1, &logits, 1));
  EXPECT(kVocabulary, logits.shape[1]);
  EXPECT(AIT_OK, speech_memory_allocate(model, mel_bytes, &mels.data));
  EXPECT(AIT_OK, speech_memory_allocate(model, sizeof *ids, &token.data));
  EXPECT(AIT_OK, speech_memory_allocate(model, sizeof(float) * kVocabulary, &logits.data));
  EXPECT(AIT_OK, speech_memory_copy(model, mels.data, heard, mel_bytes));

  EXPECT(AIT_WRONG_COUNT, speech_encode_run(session, &mels, 1, &logits, 1, NULL));
  EXPECT(AIT_WRONG_DTYPE, speech_run(session, &token, 1, NULL, 0, NULL)); /* it means encode */
  EXPECT(AIT_BAD_OPTION, speech_api()->function_run((ait_session*)session, 2, &token, 1, &logits, 1, NULL));
  EXPECT(AIT_OK, speech_encode_run(session, &mels, 1, NULL, 0, NULL));
  for (int i = 0; i < tokens - 1; ++i) EXPECT(0, decode(session, ids[i]));

  /* The last token three times: in the session, in a copy of it, and after the state is restored. */
  EXPECT(AIT_OK, speech_session_copy(copy, session, NULL));
  EXPECT(AIT_BAD_OPTION, speech_session_save(session, saved, saved_bytes - 1, NULL));
  EXPECT(AIT_OK, speech_session_save(session, saved, saved_bytes, NULL));
  EXPECT(0, decode(session, ids[tokens - 1]));
  EXPECT(0, decode(copy, ids[tokens - 1]));
  EXPECT(AIT_BAD_STATE, speech_session_restore(session, saved, saved_bytes - 1, NULL));
  EXPECT(AIT_OK, speech_session_restore(session, saved, saved_bytes, NULL));
  EXPECT(0, decode(session, ids[tokens - 1]));

  speech_memory_free(model, mels.data), speech_memory_free(model, token.data), speech_memory_free(model, logits.data);
  speech_session_destroy(session), speech_session_destroy(copy), speech_model_destroy(model);
  free(heard), free(saved);
  return 0;
}
