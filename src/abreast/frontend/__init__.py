"""From a Python function to the kernel IR: finding its source, tracing it, and what it can call."""
