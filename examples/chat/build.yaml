name: chat
model: {huggingface: HuggingFaceTB/SmolLM2-135M-Instruct}
task: {kind: generate, context: 2048}
