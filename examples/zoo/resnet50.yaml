name: resnet50
model: {huggingface: microsoft/resnet-50, class: AutoModelForImageClassification}
inputs:
  pixel_values: {dtype: float32, shape: [batch, 3, height, width]}
dims:
  batch: {max: 8}
  height: {min: 64, max: 320, typical: 224}
  width: {min: 64, max: 320, typical: 224}
