format: 1
kind: cuda
compute_capability: 89
flags: ["-gencode=arch=compute_89,code=sm_89", "-gencode=arch=compute_89,code=compute_89"]
runs_on_later: true
matrix_unit: mma
shared_memory_bytes: 101376
multiprocessors: 128
