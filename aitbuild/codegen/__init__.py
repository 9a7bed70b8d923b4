"""C++ text for kernels and for the host file. The skeletons that it fills in are in static/."""
