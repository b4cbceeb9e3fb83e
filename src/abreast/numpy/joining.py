"""Joining arrays, and padding and rolling them."""
