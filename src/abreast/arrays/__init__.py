"""Lazy arrays, and the skeletons and NumPy functions that make them.

An operation is typed at once, and recorded as a node of a graph. Reading an array gathers the nodes
that it waits on, rolls the Python loops among them back up, and runs them as one kernel.

From the bottom up: `memory` places elements, `graph` has the nodes, `planning` makes kernels' plans
of them, `running` runs those, `views` reads and writes, and `Array` stands on all of these. Above
it are the `skeletons`, NumPy's `functions`, and the `programs` that most of those are traced to.
"""
