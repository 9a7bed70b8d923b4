/* Prints the answer to a question as it is written. */
#include <stdio.h>

#include "chat.h"

static int32_t print(void* file, ait_text part) { return fwrite(part.data, 1, part.size, file) < part.size || fflush(file); }

int main(int count, char** words) {
  const ait_message question = {"user", ait_text_of(count > 1 ? words[1] : "What is a compiler?")};
  const ait_prompt prompt = {.messages = &question, .message_count = 1};
  const ait_generate_options options = {.struct_size = sizeof options, .max_tokens = 64, .on_text = print, .context = stdout};
  chat_model* model = NULL;
  chat_session* session = NULL;
  ait_generation answer;
  const int failed = chat_model_create(NULL, &model) || chat_session_create(model, NULL, &session) ||
                     chat_generate(session, &prompt, &options, &answer, NULL);
  fprintf(failed ? stderr : stdout, "%s\n", failed ? chat_last_error() : "");
  chat_session_destroy(session);
  chat_model_destroy(model);
  return failed;
}
