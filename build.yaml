name: encoder
model:
  source: examples/transformer/model.py:Encoder
  args: {layers: 2}
inputs:
  input_ids: {dtype: int64, shape: [batch, seq], values: [0, 999]}
  attention_mask: {dtype: int64, shape: [batch, seq], values: [0, 1]}
dims:
  batch: {min: 1, max: 8}
  seq: {min: 1, max: 256}
target: auto
