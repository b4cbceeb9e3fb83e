"""Regions that run on a device, or on `ab.Array`s.

`entering` gives a lowered program the statements that place it and open its session, and `opening`
is what those call. `lazy` is the session that meets `ab.Array`s: as arguments, as results, and for
a device's `libraries`.
"""
