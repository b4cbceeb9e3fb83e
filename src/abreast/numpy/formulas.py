"""Elementwise functions that are no ufuncs."""
