name: speech
model: {source: model.py:Speech}
functions:
  encode:
    inputs:
      mels: {dtype: float32, shape: [16, frames]}
  decode:
    method: decoder.step
    inputs:
      tokens: {dtype: int64, shape: [count], values: [0, 999]}
dims:
  frames: {min: 8, max: 192, multiple_of: 2}
  count: {max: 8, typical: 1}
