"""Lazy arrays, and the skeletons and NumPy functions that make them.

An operation is typed at once, and recorded as a node of a graph. Reading an array gathers the nodes
that it waits on, rolls the Python loops among them back up, and runs them as one kernel.
"""
