"""The OpenCL back end: C from the shared printer, compiled and run through pyopencl."""
