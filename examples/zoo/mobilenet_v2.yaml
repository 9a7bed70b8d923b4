name: mobilenet_v2
model: {huggingface: google/mobilenet_v2_1.0_224, class: AutoModelForImageClassification}
inputs:
  pixel_values: {dtype: float32, shape: [batch, 3, 224, 224]}
dims:
  batch: {max: 8}
