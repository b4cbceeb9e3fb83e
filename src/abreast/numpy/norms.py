"""The norms of vectors and matrices."""
