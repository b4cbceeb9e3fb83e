"""From a Python function to typed IR.

`reflection` looks at a function object on every call, and splits it into a hashable description
and the values to pass at launch. For a description not seen before, `tracing` runs the function's
syntax tree on symbolic values: calls are inlined, tuples and closures dissolve, and what remains
is scalar IR.
"""
