"""Running the comprehensions of unmodified Python compiled, with exactly CPython's results.

`finding` picks the sites in a syntax tree, and `rewriting` passes each one's iterable and result
through a `Site`, leaving the comprehension itself in place. It starts in Python, under a watch. If
its `ledger` of times then shows that compiling pays, the `engine` does it all again on a device,
and the original is cut short. That is safe because only pure code compiles. If anything is amiss,
the original simply goes on.
"""
