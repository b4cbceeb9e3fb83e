"""From the statements of a function, and the objects that they will meet, to the program IR.

The tracer runs the syntax tree on symbolic values. It runs none of the user's code, and looks at an
object only through `inputs`, which turns each look into a guard.
"""
