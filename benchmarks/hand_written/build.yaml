name: generator
model: {source: model.py:Generator}
inputs:
  tokens: {dtype: int64, shape: [count], values: [0, 49151]}
dims:
  count: {max: 128, typical: [1]}
