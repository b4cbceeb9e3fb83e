"""The passes that put a region on a device with memory of its own.

The host still runs the region's scalars and loops, natively, and launches kernels as it goes.
`sides` says what the device runs, and `costs` what that is likely to take. `lowering` writes the
launches, by way of `nests`, `reductions` and `loops`, and `cooperation` makes one kernel of many.
"""
