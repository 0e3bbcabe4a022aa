"""Independent float64 models that the kernels are tested against."""
