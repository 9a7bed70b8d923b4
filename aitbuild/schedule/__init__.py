"""From a function's graph to its kernels, their order and the place of every tensor."""
