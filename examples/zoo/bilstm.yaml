name: bilstm
model: {source: models.py:Tagger}
inputs:
  tokens: {dtype: int64, shape: [batch, seq], values: [0, 9999]}
dims:
  batch: {max: 32}
  seq: {max: 512}
