format: 1
kind: cpu
machine: aarch64
flags: [-march=armv8-a]
vector_bytes: 16
tile_rows: 6
tile_vectors: 4
