"""From a graph to a sequence of kernels and a memory plan."""
