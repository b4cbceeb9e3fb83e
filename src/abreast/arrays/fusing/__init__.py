"""`@fuse`: running a NumPy function on lazy arrays, with nothing to show for it but the speed."""
