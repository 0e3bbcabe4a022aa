"""The vector type, buffers and compilation settings from which kernels are built."""
