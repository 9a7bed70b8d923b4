name: vit
model: {huggingface: google/vit-base-patch16-224, class: AutoModelForImageClassification}
inputs:
  pixel_values: {dtype: float32, shape: [batch, 3, 224, 224]}
dims:
  batch: {max: 8}
