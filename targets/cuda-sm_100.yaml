format: 1
kind: cuda
compute_capability: 100
# ccache takes -gencode for a debug flag, and then misses in another checkout.
flags: ["--generate-code=arch=compute_100,code=sm_100", "--generate-code=arch=compute_100,code=compute_100"]
runs_on_later: true
matrix_unit: mma
dependent_launch: true
shared_memory_bytes: 232448
multiprocessors: 148
