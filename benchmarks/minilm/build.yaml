# The encoder alone, from ids to its last states.
name: minilm
model: {huggingface: sentence-transformers/all-MiniLM-L6-v2}
inputs:
  input_ids: {dtype: int64, shape: [batch, seq], values: [0, 30521]}
  attention_mask: {dtype: int64, shape: [batch, seq], values: [0, 1]}
dims:
  batch: {min: 1, max: 32, typical: [1, 32]}
  seq: {min: 1, max: 512, typical: [128]}
outputs: [last_hidden_state]
target: auto
