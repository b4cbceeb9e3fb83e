"""Where elements lie in memory: layouts, views of another dtype, and taking in NumPy's data."""
