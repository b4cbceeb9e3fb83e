"""Arrays that are made or read by their diagonals."""
