"""Regions on devices, and on `ab.Array`s wherever those are.

The host interprets a region's control flow and scalars, and records its array statements in the
lazy graph. So placement, transfers, splitting and streaming are those of any `ab.Array`.
"""
