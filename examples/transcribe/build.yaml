name: whisper
model: {huggingface: openai/whisper-tiny}
task: transcribe
