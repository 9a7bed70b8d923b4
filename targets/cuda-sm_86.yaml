format: 1
kind: cuda
compute_capability: 86
# ccache takes -gencode for a debug flag, and then misses in another checkout.
flags: ["--generate-code=arch=compute_86,code=sm_86", "--generate-code=arch=compute_86,code=compute_86"]
runs_on_later: true
matrix_unit: mma
shared_memory_bytes: 101376
multiprocessors: 82
