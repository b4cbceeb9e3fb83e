"""abreast's own kernel for `lambda_kernel`, with the lambda's body written in."""

import dataclasses

import abreast as ab
from abreast import simt
from benchmarks.contestants import outputs, with_abreast
from benchmarks.workloads import GAIN


@ab.kernel
def amplify(out, xs):
    i = simt.grid(1)
    if i < len(xs):
        x = xs[i]
        out[i] = GAIN * x * (1 - x)


def _in_place_of(ours):
    output = outputs(ours.place)

    def run(xs):
        amplify.forall(len(xs))(out := output(xs.shape, xs.dtype), xs)
        return out

    return dataclasses.replace(ours, forms={"lambda_kernel": run})


def cpu():
    return _in_place_of(with_abreast.cpu())


def gpu():
    return _in_place_of(with_abreast.gpu())
