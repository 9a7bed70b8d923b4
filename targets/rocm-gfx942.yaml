format: 1
kind: rocm
architecture: gfx942
flags: []
wave_width: 64
shared_memory_bytes: 65536
multiprocessors: 304
