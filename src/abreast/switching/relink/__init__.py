"""Changing what native code calls, by rewriting global offset tables. Linux and ELF only."""
