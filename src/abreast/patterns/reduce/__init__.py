"""The reduce pattern: its kernels, and the drivers that launch them."""
