"""The processors that run kernels: CPU threads and CUDA devices."""
