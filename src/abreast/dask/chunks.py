"""What Dask has to know of a chunk type: its size, its token and its bytes."""

from __future__ import annotations

import uuid
import weakref
from typing import Any

import dask
import numpy as np
from dask.array import dispatch, register_chunk_type
from dask.sizeof import sizeof
from dask.tokenize import normalize_token
from distributed.protocol import dask_deserialize, dask_serialize
from distributed.protocol.numpy import deserialize_numpy_ndarray, serialize_numpy_ndarray

from abreast.arrays.array import Array, mutable
from abreast.arrays.creation import asarray
from abreast.arrays.graph import Node, holding, share
from abreast.arrays.memory import intake
from abreast.arrays.views import reading

_RECHUNKING = "array.rechunk.method"

_names: weakref.WeakKeyDictionary[Node, str] = weakref.WeakKeyDictionary()


def register() -> None:
    register_chunk_type(Array)
    sizeof.register(Array, _size)
    normalize_token.register(Array, _token)
    dask_serialize.register(Array, _serialised)
    dask_deserialize.register(Array, _deserialised)
    dispatch.percentile_lookup.register(Array, _percentiles)
    dispatch.to_numpy_dispatch.register(Array, lambda chunk, **_: chunk.numpy())
    # A cluster's other method, "p2p", works only for chunks that have the buffer protocol.
    dask.config.set({_RECHUNKING: dask.config.get(_RECHUNKING, None) or "tasks"})


def _size(chunk: Array) -> int:
    """The bytes that a chunk holds, which for a broadcast are fewer than it shows."""
    return min(chunk.nbytes, chunk._root.nbytes)


def _token(chunk: Array) -> object:
    """A chunk's token, which names its node and so reads nothing.

    Once that is shared, a write makes another.
    """
    if not chunk.size or chunk._is_volatile:
        return "abreast", normalize_token(reading.view_of(chunk))
    node, position = share(chunk._root._output)
    name = _names.setdefault(node, uuid.uuid4().hex)
    return "abreast", name, position, tuple(chunk._byte_layout), str(chunk.dtype)


def _serialised(chunk: Array) -> Any:
    return serialize_numpy_ndarray(reading.view_of(chunk))


def _deserialised(header: dict[str, Any], frames: list[Any]) -> Array:
    """A chunk that uses the frames where they are. They may not be ours to write to."""
    data = deserialize_numpy_ndarray(header, frames)
    if not intake.is_usable_in_place(data, data.dtype):
        return asarray(data)
    return mutable(share(holding(data)))


def _percentiles(chunk: Array, *args: Any, **options: Any) -> Any:
    return dispatch.percentile_lookup.dispatch(np.ndarray)(chunk, *args, **options)
