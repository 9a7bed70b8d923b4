format: 1
kind: cuda
compute_capability: 86
flags: ["-gencode=arch=compute_86,code=sm_86", "-gencode=arch=compute_86,code=compute_86"]
runs_on_later: true
matrix_unit: mma
shared_memory_bytes: 101376
multiprocessors: 82
