/* Prints what is said in the WAV file on standard input. */
#include <stdio.h>
#include <stdlib.h>

#include "whisper.h"

int main(void) {
  char* file = NULL;
  size_t size = 0;
  while (!feof(stdin) && !ferror(stdin) && (file = realloc(file, size + 65536))) size += fread(file + size, 1, 65536, stdin);
  whisper_model* model = NULL;
  whisper_session* session = NULL;
  ait_generation said;
  const int failed = whisper_model_create(NULL, &model) || whisper_session_create(model, NULL, &session) ||
                     whisper_transcribe_wav(session, file, size, NULL, &said, NULL);
  fprintf(failed ? stderr : stdout, "%s\n", failed ? whisper_last_error() : said.text.data);
  whisper_session_destroy(session);
  whisper_model_destroy(model);
  free(file);
  return failed;
}
