name: detector
model: {source: model.py:Detector}
inputs:
  image: {dtype: uint8, shape: [height, width, 3]}
dims:
  height: {min: 64, max: 1080, typical: 480}
  width: {min: 64, max: 1920, typical: 640}
