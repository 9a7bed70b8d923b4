name: classifier
model: {source: model.py:Classifier}
inputs:
  pixels: {dtype: uint8, shape: [height, width, 3], values: [0, 255]}
dims:
  height: {min: 32, max: 8192}
  width: {min: 32, max: 8192}
