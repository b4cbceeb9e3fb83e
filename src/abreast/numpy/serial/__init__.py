"""NumPy's functions in device code, where one thread runs a whole call.

`calls` traces a call to the program IR, and `lowering` turns that into the thread's loops.
"""
