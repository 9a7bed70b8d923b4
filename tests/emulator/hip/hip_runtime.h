// Stands in for HIP's device header. What kernels need of it is in ../device.h.
