name: snake
model: {source: model.py:Block}
inputs:
  x: {dtype: float32, shape: [batch, 16, length]}
dims:
  batch: {max: 4}
  length: {max: 2048}
operators:
  acme::snake: {cpu: snake.cpp, cuda: snake.cu, rocm: snake.cu}
