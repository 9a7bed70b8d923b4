name: whisper_encoder
model: {source: models.py:whisper_encoder}
inputs:
  input_features: {dtype: float32, shape: [batch, 80, 3000]}
dims:
  batch: {max: 4}
