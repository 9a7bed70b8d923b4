format: 1
kind: cpu
machine: x86_64
flags: [-march=x86-64-v3]
features: [avx2, fma, bmi2, f16c]
vector_bytes: 32
tile_rows: 6
tile_vectors: 2
