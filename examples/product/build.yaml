name: net
model: {source: model.py:Net, weights: net.safetensors}
inputs:
  x: {dtype: float32, shape: [rows, 2]}
dims:
  rows: {max: 1024}
target: cpu
