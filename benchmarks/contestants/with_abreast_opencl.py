"""abreast on OpenCL, where matrices are multiplied by its own tuned kernel."""

import dataclasses

import abreast as ab
from benchmarks.contestants import with_abreast_arrays


def gpu():
    return dataclasses.replace(with_abreast_arrays.gpu(), scope=lambda: ab.on("opencl"))
