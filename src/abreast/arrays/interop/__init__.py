"""Sharing memory with other array libraries, on the host and on CUDA devices."""
