"""The scan pattern: its kernels, and the driver that launches them."""
