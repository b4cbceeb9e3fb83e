"""Kernels: launches, arguments, atomics, and what moves."""

import operator
import pickle

import numpy as np
import pytest
from oracle import assert_same_bits

import abreast as ab
from abreast import simt

rng = np.random.default_rng(5)


@ab.kernel
def apply(xs, out, f):
    for i in range(simt.grid(1), len(xs), simt.gridsize(1)):
        out[i] = f(xs[i])


@ab.kernel
def increment(xs):
    i = simt.grid(1)
    if i < xs.size:
        xs[i] += 1


@pytest.mark.parametrize(("blocks", "threads"), [(1, 1), (3, 7), (2, 64), (5, 100), (40, 1024)])
def test_a_grid_stride_loop_with_a_closure(device, counted, blocks, threads):
    xs, out, gain = rng.normal(size=1000).astype(np.float32), np.zeros(1000, np.float32), 2.5
    apply[blocks, threads](xs, out, lambda x: gain * x)
    assert_same_bits(out, gain * xs)
    assert counted.launches == {device: 1}


@pytest.mark.parametrize(
    ("grid", "block"), [((3, 2), (16, 4)), ((2, 1, 3), (8, 3, 2)), (2, (5, 3, 2)), ((1, 4), 24)]
)
def test_every_thread_knows_its_place(device, grid, block):
    @ab.kernel
    def places(out):
        x, y, z = simt.grid(3)
        t, b = simt.threadIdx, simt.blockIdx
        known = t.x, t.y, t.z, b.x, b.y, b.z, simt.blockDim.y, simt.gridDim.y, *simt.gridsize(3)
        for k, value in enumerate(known):
            out[x, y, z, k] = value

    grid_shape, shape = (np.array([*np.atleast_1d(n), 1, 1][:3]) for n in (grid, block))
    out = np.full((*grid_shape * shape, 11), -1)
    places[grid, block](out)
    for place in np.ndindex(out.shape[:3]):
        expected = [*place % shape, *place // shape, shape[1], grid_shape[1], *out.shape[:3]]
        assert out[place].tolist() == expected


def test_new_grids_lengths_and_scalars_compile_nothing(device, counted):
    for k, length in enumerate((5, 300, 0, 70_000)):
        counted.reset()
        out = np.empty(length)
        apply.forall(length)(np.ones(length), out, lambda x: x + k)
        assert (out == 1 + k).all()
        assert k == 0 or counted.compiles == 0


def test_strided_arrays_tuples_and_keywords(device):
    @ab.kernel
    def blend(pair, weights, out, bias=0):
        i, j = simt.grid(2)
        if i < out.shape[0] and j < out.shape[1]:
            out[i, j] = sum(w * m[i][j] for w, m in zip(weights, pair)) + bias

    a, b, whole = rng.normal(size=(5, 9)), rng.normal(size=(9, 5)).astype(">f8"), np.zeros((10, 12))
    blend[(1, 2), (8, 8)]((a, b.T), (2, 0.5), out=whole[::2, 9:0:-1], bias=1)
    expected = np.zeros((10, 12))
    expected[::2, 9:0:-1] = 2 * a + 0.5 * b.T + 1
    assert_same_bits(whole, expected)


def test_one_array_passed_twice_is_one_array(device):
    @ab.kernel
    def twice(a, b):
        i = simt.grid(1)
        a[i] = b[i] + 1
        a[i] = b[i] * 10

    for xs in (np.arange(32), ab.asarray(np.arange(32))):
        twice[1, 32](xs, xs)
        assert xs.tolist() == [10 * (i + 1) for i in range(32)]


def test_a_closure_can_write_and_a_kernel_can_be_called(device):
    out = np.zeros(8, int)

    def store(i):
        out[-1 - i] = i

    @ab.kernel
    def each(action, xs):
        action(simt.grid(1))
        increment(xs)

    each[1, 8](store, xs := np.zeros(8))
    assert out.tolist() == [*range(7, -1, -1)] and xs.all()


def test_only_what_is_used_moves_and_only_what_is_written_returns(remote, counted):
    @ab.kernel
    def first(xs, unused, out):
        out[0] = xs[0] + len(unused)

    xs, out = np.ones(100), np.full(10, 7.0)
    first[1, 1](xs, np.ones(1000), out)
    assert out.tolist() == [1001] + [7] * 9
    assert (counted.bytes_to_device, counted.bytes_to_host) == (xs.nbytes + out.nbytes, out.nbytes)


def test_an_array_of_ours_stays_on_the_device(remote, counted):
    xs = ab.asarray(np.zeros(1000))
    for _ in range(10):
        increment.forall(1000)(xs)
    assert (counted.bytes_to_device, counted.bytes_to_host) == (xs.nbytes, 0)
    assert (xs.numpy() == 10).all()
    with ab.on("cpu"):
        increment.forall(1000)(xs)
    assert ab.reduce(operator.add, xs, 0).item() == 11_000


def test_a_write_changes_nothing_that_was_written_before_it(device):
    data = np.zeros(4)
    xs, frozen, borrowed = ab.asarray(data), ab.asarray(bytes(4)), ab.asarray(data, copy=False)
    lazy, view = xs + 5, np.asarray(xs)
    for array in (xs, frozen, borrowed):
        increment[1, 4](array)
    assert (lazy.tolist(), view.tolist()) == ([5] * 4, [0] * 4)
    assert xs.tolist() == frozen.tolist() == data.tolist() == [1] * 4


@pytest.mark.parametrize(
    "dtype", [np.int32, np.uint32, np.int64, np.uint64, np.float32, np.float64]
)
@pytest.mark.parametrize("shared", [False, True])
def test_atomics(device, dtype, shared):
    atomic = simt.atomic

    def update(cells, x, tickets):
        tickets[simt.grid(1)] = atomic.add(cells, 0, 1)
        atomic.sub(cells, 1, x)
        atomic.min(cells, 2, x)
        atomic.max(cells, (3,), x)
        atomic.add(cells, 5, atomic.exch(cells, 4, x))
        atomic.add(cells, 7, atomic.cas(cells, 6, 50, 51) == 50)
        if cells.dtype.kind != "f":
            atomic.and_(cells, 8, x | 48)
            atomic.or_(cells, 9, x)
            atomic.xor(cells, -1, x)

    @ab.kernel
    def in_global(xs, cells, tickets):
        update(cells, xs[simt.grid(1)], tickets)

    @ab.kernel
    def in_shared(xs, cells, tickets):
        own, t = simt.shared.array(11, cells.dtype), simt.threadIdx.x
        if t < 11:
            own[t] = cells[t]
        simt.syncthreads()
        update(own, xs[t], tickets)
        simt.syncthreads()
        if t < 11:
            cells[t] = own[t]

    xs = rng.integers(3, 100, 200)
    cells, tickets = np.array([0, 10**6, 50, 50, 0, 0, 50, 0, 255, 128, 0], dtype), np.zeros(200)
    (in_shared[1, 200] if shared else in_global[4, 50])(xs.astype(dtype), cells, tickets)
    assert sorted(tickets) == [*range(200)]
    assert cells[:4].tolist() == [200, 10**6 - xs.sum(), xs.min(), xs.max()]
    assert (cells[4] + cells[5], cells[6], cells[7]) == (xs.sum(), 51, 1)
    if cells.dtype.kind != "f":
        ands, ors = np.bitwise_and.reduce(xs | 48), np.bitwise_or.reduce(xs) | 128
        assert cells[8:].tolist() == [ands, ors, np.bitwise_xor.reduce(xs)]


def test_fastmath_fuses_and_unchecked_code_keeps_negative_indices(device):
    def function(xs, out, k):
        out[k] = xs[k] * 10.0 - 1.0

    for options, expected in (({}, 0.0), ({"fastmath": True, "checks": False}, 2.0**-54)):
        ab.kernel(**options)(function)[1, 1](np.array([0.0, 0.1]), out := np.ones(2), -1)
        assert out.tolist() == [1, expected]


def test_a_kernel_shows_its_ir_and_code_and_a_lambda_costs_nothing(device):
    @ab.kernel
    def written_in(xs, out):
        for i in range(simt.grid(1), len(xs), simt.gridsize(1)):
            out[i] = xs[i] * 3 + 1

    xs, out = np.ones(4), np.ones(4)
    assert "multiply" in written_in[2, 64].ir(xs, out)
    assert apply[2, 64].code(xs, out, lambda x: x * 3 + 1) == written_in[2, 64].code(xs, out)


def test_a_kernel_pickles_by_name():
    assert pickle.loads(pickle.dumps(increment)) is increment


@ab.kernel
def hoards(out):
    big = simt.shared.array((200, 200), np.float64)
    big[0, 0] = 1
    out[0] = big[0, 0]


@ab.kernel
def sized_by_thread(out):
    out[0] = simt.local.array(simt.threadIdx.x + 1, np.int32)[0]


XS = np.zeros(8)


@pytest.mark.parametrize(
    ("launch", "error", "cause"),
    [
        (lambda: increment[1, 1025](XS), ValueError, "1,025 threads are too many"),
        (lambda: increment[1, (32, 32, 2)](XS), ValueError, "2,048 threads are too many"),
        (lambda: increment[1, 0](XS), ValueError, "threads cannot be 0"),
        (lambda: increment[1.5, 8](XS), ValueError, "blocks cannot be 1.5"),
        (lambda: increment[8](XS), ValueError, "cannot be shaped"),
        (lambda: increment(XS), ValueError, "needs the shape"),
        (lambda: increment[1, 8](), TypeError, "missing the argument `xs`"),
        (lambda: increment[1, 8](XS, XS), TypeError, "takes 1 arg"),
        (lambda: increment[1, 8](3.0), TypeError, "no attribute `size`"),
        (lambda: increment[1, 8](np.zeros(8, "U1")), TypeError, "cannot hold"),
        (lambda: increment[1, 8](np.frombuffer(bytes(64))), ValueError, "`xs`, which is read-only"),
        (lambda: apply[1, 8]((x := ab.asarray(XS))[1:], x[:-1], abs), ValueError, "overlaps"),
        (lambda: apply[1, 8](XS[1:], XS[:-1], abs), ValueError, "overlaps"),
        (lambda: apply[1, 8](XS, np.zeros(7), abs), IndexError, "index 7 is out of bounds"),
        (lambda: hoards[1, 8](XS), ab.CompileError, r"(?s)320,000 bytes of shared.*big = "),
        (lambda: sized_by_thread[1, 8](XS), ab.CompileError, "known before the launch"),
        (lambda: ab.kernel(lambda xs: xs[0])[1, 1](XS), TypeError, "cannot return float64"),
        (
            lambda: ab.map(lambda x: simt.threadIdx.x, XS),
            ab.CompileError,
            "only be used in a kernel",
        ),
    ],
)
def test_bad_input_is_refused_and_the_device_stays_usable(device, launch, error, cause):
    with pytest.raises(error, match=cause) as caught:
        launch()
    assert __file__ in str(caught.value)
    increment.forall(3)(xs := np.zeros(3))
    assert xs.tolist() == [1, 1, 1] and not XS.any()


def test_compare_and_swap_takes_the_first_element(device):
    @ab.kernel
    def race(lock, winners):
        simt.atomic.add(winners, 0, simt.atomic.compare_and_swap(lock, 0, 7) == 0)

    race[2, 32](*(cells := np.zeros((2, 1), np.int32)))
    assert cells.tolist() == [[7], [1]]


def returns(xs):
    xs[0] = 1
    return xs[0]


def unpacks_one_index(xs):
    i, j = simt.grid(1)
    xs[i] = j


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: simt.jit, "@ab.kernel"),
        (lambda: simt.device_array_like(XS), "ab.asarray"),
        (lambda: increment[1, 8, 0](XS), "no stream"),
        (lambda: apply[1, 2](XS, [1, 2], abs), r"(?s)write to this list.*NumPy array"),
        (lambda: ab.kernel(returns)[1, 1](XS), r"return xs\[0\]"),
        (lambda: ab.scan(XS, np.add), "function first"),
    ],
)
def test_a_mistake_in_a_call_has_its_remedy(mistake, advice):
    with pytest.raises(ab.AbreastError, match=advice):
        mistake()
    assert not hasattr(simt, "jit")


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (lambda xs: simt.syncthreads_count(xs[0]), r"(?s)in <lambda>.*on a shared\.array"),
        (lambda xs: simt.threadidx.x, "It has .*threadIdx"),
        (lambda xs: simt.shared.array(0, np.int32), "no dynamic shared memory"),
        (lambda xs: np.zeros(3), "Use simt.local.array"),
        (unpacks_one_index, r"simt\.grid\(2\)"),
        (lambda xs: xs[simt.threadIdx], "such as simt.threadIdx.x"),
        (lambda xs: simt.atomic.add(xs[0], 1), r"(?s)atomic\.add\(\) is missing.*ary, idx, val"),
        (lambda xs: simt.atomic.add(xs, (), 1), "an index for each axis"),
    ],
)
def test_a_mistake_in_a_kernel_has_its_remedy(function, advice):
    with pytest.raises(ab.CompileError, match=advice):
        ab.kernel(function)[1, 1](XS)


def test_a_kernel_in_a_class_says_that_it_binds_no_self():
    class Model:
        @ab.kernel
        def clear(self, xs):
            xs[0] = 0

    with pytest.raises(ab.TypingError, match="kernels do not bind `self`"):
        Model().clear[1, 1](np.ones(1))


def test_explain_says_how_to_see_a_kernel_or_a_plain_function():
    assert "increment[blocks, threads].ir(" in ab.explain(increment)
    assert "ab.map" in ab.explain(lambda x: x)
