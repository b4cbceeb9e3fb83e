"""The CUDA back end: C from the shared printer, compiled by NVRTC, run through the driver API."""

import os

LIBRARY = "nvcuda.dll" if os.name == "nt" else "libcuda.so.1"
