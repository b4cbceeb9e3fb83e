"""The CPU back end: a block's threads are the lanes of explicit vectors, and cores share blocks.

LLVM's own vectoriser is not used, since it gives up on `while`. A kernel becomes LLVM text in
`codegen`, machine code in `toolchain`, and runs on the threads of `pool`.
"""
