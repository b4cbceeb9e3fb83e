"""Rewrites of the IR. Each is one function from a `Function` to an equivalent one."""
