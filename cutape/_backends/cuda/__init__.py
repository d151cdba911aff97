"""The CUDA backend. CuPy compiles, allocates and launches; the kernels are our own."""
