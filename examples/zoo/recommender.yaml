name: recommender
model: {source: models.py:Recommender}
inputs:
  features: {dtype: float32, shape: [batch, 13]}
  history: {dtype: int64, shape: [batch, items], values: [0, 49999]}
  tags: {dtype: int64, shape: [tag_count], values: [0, 999]}
  offsets: {dtype: int64, shape: [batch], values: [0, 0]}  # random offsets would not be in order
dims:
  batch: {max: 512}
  items: {max: 100}
  tag_count: {max: 8192}
