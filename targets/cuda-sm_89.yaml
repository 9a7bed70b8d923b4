format: 1
kind: cuda
compute_capability: 89
# ccache takes -gencode for a debug flag, and then misses in another checkout.
flags: ["--generate-code=arch=compute_89,code=sm_89", "--generate-code=arch=compute_89,code=compute_89"]
runs_on_later: true
matrix_unit: mma
shared_memory_bytes: 101376
multiprocessors: 128
