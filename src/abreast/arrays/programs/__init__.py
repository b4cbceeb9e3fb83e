"""Recording the program IR in the lazy graph: a NumPy function's program, or a fused region's.

The host interprets a program's control flow and scalars, and makes nodes of its array statements.
So placement, transfers, splitting and streaming are those of any `ab.Array`.
"""
