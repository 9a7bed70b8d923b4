name: distilgpt2
model: {huggingface: distilbert/distilgpt2, class: AutoModelForCausalLM}
inputs:
  input_ids: {dtype: int64, shape: [batch, seq], values: [0, 50256]}
dims:
  batch: {max: 8}
  seq: {max: 512}
