"""Changing what a running program calls: switchables, redirects, relinking, and their socket."""
