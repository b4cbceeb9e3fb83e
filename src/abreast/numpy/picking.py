"""Taking, repeating and tiling elements."""
