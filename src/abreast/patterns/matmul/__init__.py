"""Matrix products of buffers: by a BLAS, or by our own kernels and their tuning."""
