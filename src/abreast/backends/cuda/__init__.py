"""The CUDA back end: C from the shared printer, compiled by NVRTC, run through the driver API."""
