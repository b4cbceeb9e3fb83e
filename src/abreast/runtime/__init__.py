"""What stands between a kernel and a device: choosing one, compiling once, and moving the data."""
