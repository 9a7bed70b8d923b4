name: transformer_encoder
model: {source: models.py:transformer_encoder}
inputs:
  src: {dtype: float32, shape: [batch, seq, 256]}
  src_key_padding_mask: {dtype: bool, shape: [batch, seq]}
dims:
  batch: {max: 8}
  seq: {max: 512}
