"""Finding positions and values."""
