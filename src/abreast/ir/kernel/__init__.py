"""The kernel IR: scalar SSA with structured control flow, which one thread of a device runs."""
