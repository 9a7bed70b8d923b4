format: 1
kind: rocm
architecture: gfx90a
flags: []
wave_width: 64
shared_memory_bytes: 65536
multiprocessors: 104
