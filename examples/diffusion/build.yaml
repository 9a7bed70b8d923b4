name: diffusion
model: {source: model.py:StableDiffusion}  # for real images: args: {checkpoint: FOLDER}, and 768 for the context's 16
functions:
  encode:
    inputs:
      tokens: {dtype: int64, shape: [2, 77]}
  step:
    inputs:
      latents: {dtype: float32, shape: [1, 4, height, width]}
      timestep: {dtype: int64, shape: [], values: [0, 999]}
      context: {dtype: float32, shape: [2, 77, 16]}
  decode:
    inputs:
      latents: {dtype: float32, shape: [1, 4, height, width]}
dims:
  height: {min: 8, max: 64, multiple_of: 8}
  width: {min: 8, max: 64, multiple_of: 8}
