"""The native way into a region, and what a region calls on while it runs.

`tables` turns a program's guards and exits into instructions, which `machine` interprets. That,
`storage` and `scheduling` are compiled by `backends.cpu.words`, and `native` loads them.
"""
