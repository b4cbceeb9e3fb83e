"""What is written in abreast's own kernel language: the math functions and the parallel patterns.

It is traced like a user's function, but without checks, and with every global as a constant.
"""
