"""Clusters, on Dask. Importing this makes `ab.Array` one of Dask's chunk types.

>>> client.register_plugin(abreast.dask.Plugin())  # doctest: +SKIP
"""

from importlib.util import find_spec

if not (find_spec("dask") and find_spec("distributed")):
    _INSTALL = 'Run: pip install "abreast[dask]"'
    raise ModuleNotFoundError(f"abreast.dask needs Dask. {_INSTALL}", name="dask")

from abreast.dask import chunks, sources, workers
from abreast.dask.workers import Plugin

__all__ = ["Plugin"]

chunks.register()
sources.register()
workers.register()
