name: smollm2
model: {huggingface: HuggingFaceTB/SmolLM2-135M, class: AutoModelForCausalLM, args: {dtype: float32}}
inputs:
  input_ids: {dtype: int64, shape: [batch, seq], values: [0, 49151]}
dims:
  batch: {max: 8}
  seq: {max: 512}
