format: 1
kind: cuda
compute_capability: 75
# ccache takes -gencode for a debug flag, and then misses in another checkout.
flags: ["--generate-code=arch=compute_75,code=sm_75", "--generate-code=arch=compute_75,code=compute_75"]
runs_on_later: true
matrix_unit: mma
shared_memory_bytes: 65536
multiprocessors: 40
