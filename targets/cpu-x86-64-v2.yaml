format: 1
kind: cpu
machine: x86_64
flags: [-march=x86-64-v2]
features: [ssse3, sse4.2, popcnt]
vector_bytes: 16
tile_rows: 6
tile_vectors: 2
