/* Prints the dot product of two texts' embeddings, which for this model is their cosine. */
#include <stdio.h>
#include <stdlib.h>

#include "sentences.h"

int main(int count, char** words) {
  if (count != 3) return fprintf(stderr, "usage: %s TEXT TEXT\n", words[0]), 2;
  const ait_text texts[2] = {ait_text_of(words[1]), ait_text_of(words[2])};
  const int64_t size = sentences_task_info()->embedding_size;
  float *embeddings = malloc(2 * size * sizeof(float)), product = 0;
  sentences_model* model = NULL;
  sentences_session* session = NULL;
  const int failed = sentences_model_create(NULL, &model) || sentences_session_create(model, NULL, &session) ||
                     sentences_embed(session, texts, 2, NULL, embeddings, NULL);
  for (int64_t i = 0; !failed && i < size; ++i) product += embeddings[i] * embeddings[size + i];
  failed ? fprintf(stderr, "%s\n", sentences_last_error()) : printf("%.6f\n", product);
  sentences_session_destroy(session);
  sentences_model_destroy(model);
  free(embeddings);
  return failed;
}
