"""Reductions that are made of others, and those that skip NaNs."""
