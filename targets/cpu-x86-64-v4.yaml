format: 1
kind: cpu
machine: x86_64
flags: [-march=x86-64-v4, -mprefer-vector-width=512]
features: [avx2, fma, bmi2, f16c, avx512f, avx512bw, avx512cd, avx512dq, avx512vl]
vector_bytes: 64
tile_rows: 6
tile_vectors: 4
