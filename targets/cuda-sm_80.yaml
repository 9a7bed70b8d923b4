format: 1
kind: cuda
compute_capability: 80
# ccache takes -gencode for a debug flag, and then misses in another checkout.
flags: ["--generate-code=arch=compute_80,code=sm_80", "--generate-code=arch=compute_80,code=compute_80"]
runs_on_later: true
matrix_unit: mma
shared_memory_bytes: 166912
multiprocessors: 108
