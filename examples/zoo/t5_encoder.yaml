name: t5_encoder
model: {huggingface: google-t5/t5-small, class: T5EncoderModel}
inputs:
  input_ids: {dtype: int64, shape: [batch, seq], values: [0, 32127]}
  attention_mask: {dtype: int64, shape: [batch, seq], values: [0, 1]}
dims:
  batch: {max: 8}
  seq: {max: 512}
