"""Differences and convolutions."""
