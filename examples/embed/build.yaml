name: sentences
model: {huggingface: sentence-transformers/all-MiniLM-L6-v2}
task: embed
