"""The program IR: a region of a user's function, with its loops, arrays and ways back to Python."""
