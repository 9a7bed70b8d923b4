name: distilbert
model: {huggingface: distilbert/distilbert-base-uncased}
inputs:
  input_ids: {dtype: int64, shape: [batch, seq], values: [0, 30521]}
  attention_mask: {dtype: int64, shape: [batch, seq], values: [0, 1]}
dims:
  batch: {max: 8}
  seq: {max: 512}
