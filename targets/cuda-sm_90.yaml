format: 1
kind: cuda
compute_capability: 90
# ccache takes -gencode for a debug flag, and then misses in another checkout.
flags: ["--generate-code=arch=compute_90a,code=sm_90a"]
runs_on_later: false
matrix_unit: wgmma
dependent_launch: true
shared_memory_bytes: 232448
multiprocessors: 132
