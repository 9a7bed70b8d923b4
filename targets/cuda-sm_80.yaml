format: 1
kind: cuda
compute_capability: 80
flags: ["-gencode=arch=compute_80,code=sm_80", "-gencode=arch=compute_80,code=compute_80"]
runs_on_later: true
matrix_unit: mma
shared_memory_bytes: 166912
multiprocessors: 108
