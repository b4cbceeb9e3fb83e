"""The filter pattern: its kernels, and the driver that launches them."""
