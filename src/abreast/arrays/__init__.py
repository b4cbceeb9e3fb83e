"""Lazy arrays, and the skeletons that make them.

A skeleton types its function and records a node of a graph. Reading an array fuses the nodes that
it waits on into one kernel, and runs that.
"""
