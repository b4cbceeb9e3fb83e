"""Explicit kernels, which say themselves what each thread of a grid does."""
