name: unet
model: {source: models.py:UNet}
inputs:
  image: {dtype: float32, shape: [batch, 3, height, width]}
dims:
  batch: {max: 4}
  height: {min: 16, max: 256, multiple_of: 8}
  width: {min: 16, max: 256, multiple_of: 8}
