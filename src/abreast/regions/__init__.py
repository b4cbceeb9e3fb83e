"""`fuse`: a function's statements as compiled regions, with Python between them.

A *site* is a place at which a region may begin. How far the region reaches depends on the objects
found there, so a site has a *version* for each kind of those. A whole call is tried first, with no
Python frame at all. If it does not all compile, a rewritten copy of the function runs instead.
"""
