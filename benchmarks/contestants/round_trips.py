"""Peers that are given NumPy arrays and return one, so that a GPU's copies are timed."""

import functools
import operator

from benchmarks.contestants import Contestant, load
from benchmarks.workloads import call_price

_WORKLOADS = ("sum_arrays", "black_scholes")


def _with_copies(forms, place, fetch):
    def round_trip(function, *arrays):
        return fetch(function(*map(place, arrays)))

    return Contestant({name: functools.partial(round_trip, forms[name]) for name in _WORKLOADS})


def _resident(name):
    peer = load(name, "gpu")
    return _with_copies(peer.forms, peer.place, peer.fetch)


def _torch_on_the_cpu():
    import torch

    from benchmarks.contestants.with_torch_compile import black_scholes

    forms = {"sum_arrays": operator.add, "black_scholes": black_scholes}
    return _with_copies(forms, torch.from_numpy, torch.Tensor.numpy)


def _torch_on_cuda():
    """Eager, since the copies take nearly all its time and compiling would take seconds."""
    import torch

    torch.cuda.init()
    price = functools.partial(
        call_price, log=torch.log, exp=torch.exp, sqrt=torch.sqrt, erf=torch.erf
    )
    forms = {"sum_arrays": operator.add, "black_scholes": price}
    return _with_copies(forms, lambda x: torch.from_numpy(x).cuda(), lambda x: x.cpu().numpy())


ON_THE_CPU = {"Numba": functools.partial(load, "Numba", "cpu"), "torch-cpu": _torch_on_the_cpu}
ON_THE_GPU = {
    "CuPy": functools.partial(_resident, "CuPy"),
    "torch-cuda": _torch_on_cuda,
    "JAX": functools.partial(_resident, "JAX"),
}
