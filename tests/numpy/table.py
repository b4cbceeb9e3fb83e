"""Tables of NumPy expressions, each of which must mean the same under `fuse` as without it.

    from tests.numpy import table

    table.agree("np.flip(x, 0); x.T + n", x=table.sample(3, 4), n=2)
    table.agree(lambda x: x.sum(0), x=table.sample(3, 4), dtypes="f8 i2", rtol=1e-12)
    table.refuse("np.flip(x, 2); x[n]", x=table.sample(3, 4), n=9)

Compiling takes most of the time, so the rows of a table are compiled as one function.
"""

import itertools
import linecache
import sys
from pathlib import Path

import numpy as np
from region_oracle import Outcome, no_warnings

import abreast as ab

LAYOUTS = "C F strided"
DTYPES = "f8 f4 i4"

_numbers = itertools.count()


def sample(*shape):
    """Distinct multiples of 1.25, of both signs and in no order, whose sums are exact."""
    size = int(np.prod(shape))
    return (np.random.default_rng(size).permutation(size) - size // 3).reshape(shape) * 1.25


def agree(rows, /, *, layouts=LAYOUTS, dtypes=DTYPES, rtol=0.0, runs="natively", **arguments):
    """Assert that the rows are compiled, and give what NumPy does.

    `rows` is a function, a list of expressions, or a string of them parted by lines or semicolons.
    They run once for each layout and the dtype beside it, of which the shorter list is repeated.
    Every array among the arguments takes the layout, and those of float64 take the dtype.

    `runs` is "natively", "with NumPy" if the region may call NumPy's own functions, or "anyhow"
    if Python may run the statement.
    """
    rows, variants = _parsed(rows), (layouts.split(), dtypes.split())
    for layout, dtype in itertools.islice(
        zip(*map(itertools.cycle, variants)), max(map(len, variants))
    ):
        options = arguments, layout, dtype, rtol, runs
        if faults := _faults(rows, *options):
            alone = [f"{row}: {x}" for row in rows for x in _faults([row], *options)[:3]]
            raise AssertionError("\n".join([f"in layout {layout}, as {dtype}", *(alone or faults)]))


def refuse(rows, /, *, layout="C", dtype="f8", **arguments):
    """Assert that each row raises, and raises the same under `fuse`, leaving the same behind."""
    for row in _parsed(rows):
        faults = _faults([row], arguments, layout, dtype, 0.0, "anyhow", raises=True)
        assert not faults, "\n".join([str(row), *faults])


def laid_out(array, layout):
    """A copy in "C" or "F" order, "strided", "reversed", or with its axes "rotated" in memory."""
    if layout in ("C", "F") or not array.ndim:
        return array.copy("F" if layout == "F" else "C")
    if layout == "rotated":
        return np.moveaxis(np.moveaxis(array, 0, -1).copy(), -1, 0)
    step = {"strided": 2, "reversed": -1}[layout]
    whole = np.zeros([abs(step) * length for length in array.shape], array.dtype)
    view = whole[(slice(None, None, step),) * array.ndim]
    view[...] = array
    return view


def _parsed(rows):
    if isinstance(rows, str):
        return [row.strip() for row in rows.replace(";", "\n").splitlines() if row.strip()]
    return [rows] if callable(rows) else [*rows]


def _function_of(rows, names):
    """Its loop is there so that it is compiled even if the rows have nothing to gain."""
    parameters, file = ", ".join(names), f"<table {next(_numbers)}>"
    functions = {f"row_{i}": row for i, row in enumerate(rows) if callable(row)}
    results = [f"row_{i}({parameters})" if callable(row) else row for i, row in enumerate(rows)]
    source = (
        f"def rows(turns, {parameters}):\n"
        "    for _ in range(turns):\n"
        "        pass\n"
        f"    return ({''.join(f'({result}), ' for result in results)})\n"
    )
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    exec(compile(source, file, "exec"), namespace := {"np": np, "__name__": __name__, **functions})
    return namespace["rows"]


def _prepared(value, layout, dtype):
    if type(value) in (tuple, list):
        return type(value)(_prepared(item, layout, dtype) for item in value)
    if not isinstance(value, np.ndarray):
        return value
    if value.dtype == np.float64:
        value = value + 1j * np.flip(value) if np.dtype(dtype).kind == "c" else value
        value = np.asarray(value).astype(np.int64 if np.dtype(dtype).kind == "u" else dtype)
        value = value.astype(dtype)
    return laid_out(value, layout)


def _faults(rows, arguments, layout, dtype, rtol, runs, raises=False):
    plain = _function_of(rows, [*arguments])
    fused, file = ab.fuse(plain), plain.__code__.co_filename

    def fresh():
        return 1, *(_prepared(value, layout, dtype) for value in arguments.values())

    with ab.on("cpu"), no_warnings():
        expected, found = Outcome(plain, fresh(), file), Outcome(fused, fresh(), file)
        if bool(expected.error) != raises:
            return [f"the plain function raises {expected.error!r}"]
        if differences := found.differences(expected, rtol):
            return differences
        if runs == "anyhow":
            return []
        called = _python_called_by(fused, fresh())
    if any(code.co_filename == file for code in called):
        return [f"it ran in Python: {ab.explain(fused)}"]
    names = {code.co_name for code in called if "numpy" in Path(code.co_filename).parts}
    of_numpy = sorted(names - {"geterr"})  # The entry asks for the error state.
    return [f"it called {of_numpy[0]}"] if of_numpy and runs == "natively" else []


def _python_called_by(function, arguments):
    called = []
    sys.setprofile(lambda frame, event, _: event == "call" and called.append(frame.f_code))
    try:
        function(*arguments)
    finally:
        sys.setprofile(None)
    return called
