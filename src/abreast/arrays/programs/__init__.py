"""Recording a NumPy function's program in the lazy graph.

The host interprets the program's control flow and scalars, and makes nodes of its array statements.
"""
