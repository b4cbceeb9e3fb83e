"""The parallel patterns: map, reduce, scan, filter, sort, histogram and matrix products.

A pattern's kernels are written in the kernel language, and traced like a user's function, but
without checks and with every global as a constant. Its *driver* launches them for a `jobs.Job`.
"""
