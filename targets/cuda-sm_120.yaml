format: 1
kind: cuda
compute_capability: 120
# ccache takes -gencode for a debug flag, and then misses in another checkout.
flags: ["--generate-code=arch=compute_120,code=sm_120", "--generate-code=arch=compute_120,code=compute_120"]
runs_on_later: true
matrix_unit: mma
dependent_launch: true
shared_memory_bytes: 101376
multiprocessors: 170
