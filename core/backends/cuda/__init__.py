"""Runs the same kernels on an NVIDIA GPU, one trial per thread."""
