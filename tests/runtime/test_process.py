"""Threads, fork, exit and Ctrl-C."""

import operator
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from oracle import python

import abreast as ab

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


def test_any_thread_may_call_at_any_time(device):
    size = 2000 if device == "reference" else 300_000
    with ab.on(device):
        shared = ab.tabulate(lambda i: i * 3, size)

    def job(k):
        with ab.on(device):
            return ab.reduce(operator.add, ab.map(lambda v: v * k, shared), 0).item()

    with ThreadPoolExecutor(8) as pool:
        totals = list(pool.map(job, range(64)))
    assert totals == [3 * k * sum(range(size)) for k in range(64)]


def test_other_threads_run_while_a_kernel_does():
    flag = np.zeros(1, np.int64)
    borrowed = ab.asarray(flag, copy=False)

    def wait_for_flag(_):
        spins = 0
        while not borrowed[0]:
            spins += 1
        return borrowed[0]

    with ab.on("cpu"):
        waiting = ab.tabulate(wait_for_flag, 1)
    threading.Timer(0.5, flag.fill, [7]).start()
    assert waiting.item() == 7


@posix
@pytest.mark.parametrize(
    "job",
    [
        "ab.reduce(lambda a, b: a + b, (v & 1 for v in range(10**15)), 0)",
        "ab.map(spin, [1])",
        "ab.map(spin, [0] * 999 + [1])",
    ],
)
def test_ctrl_c_stops_a_long_job_and_the_next_call_works(job):
    script = f"""
        import signal, abreast as ab
        from abreast.backends.cpu.pool import Pool
        def spin(v):
            while v & 1:
                v += 2
            return v
        ab.configure(device="cpu", threads=4)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        job, run = {job}, Pool.run
        def interrupted(*args):
            Pool.run = run
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            return run(*args)
        for _ in range(2):
            try:
                Pool.run = interrupted
                job.numpy()
            except KeyboardInterrupt:
                print("stopped", ab.reduce(max, range(10**6), 0).item())
    """
    assert python(script).stdout == "stopped 999999\n" * 2


@posix
def test_a_forked_child_has_a_pool_of_its_own():
    script = """
        import os, abreast as ab
        def work(): return ab.reduce(lambda a, b: a + b, (v % 10 for v in range(10**7)), 0).item()
        ab.configure(device="cpu", threads=3)
        work()
        if (pid := os.fork()) == 0:
            os._exit(work() // 10**6)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), work())
    """
    assert python(script).stdout == "45 45000000\n"


@posix
def test_a_child_that_is_forked_while_another_thread_compiles_can_compile():
    script = """
        import gc, os, signal, threading, time, abreast as ab
        from llvmlite.binding import ffi
        def work(f):
            with ab.on("cpu"):
                return ab.map(f, [3]).item()
        def linger():
            if threading.current_thread() is not threading.main_thread() and not inside.is_set():
                inside.set()
                time.sleep(0.1)
        inside = threading.Event()
        work(lambda v: v)
        ffi.register_lock_callback(linger, lambda: None)
        threading.Thread(target=work, args=[lambda v: v * 5]).start()
        inside.wait()
        if (pid := os.fork()) == 0:
            signal.alarm(60)
            os._exit(work(lambda v: v * 7) * (gc.get_threshold()[0] > 0))
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    """
    assert python(script, ABREAST_CACHE_DIR=os.devnull).stdout == "21\n"


@posix
def test_a_child_that_is_forked_while_another_thread_imports_our_parts_can_use_them():
    script = """
        import os, signal, sys, threading, abreast as ab
        def work():
            with ab.on("cpu"):
                return ab.map(lambda v: v * 7, [3]).item()
        def linger(event, args):
            if event == "import" and args[0] == "abreast.arrays.graph" and not inside.is_set():
                inside.set()
                forked.wait()
        inside, forked = threading.Event(), threading.Event()
        sys.addaudithook(linger)
        threading.Thread(target=work).start()
        inside.wait()
        if (pid := os.fork()) == 0:
            signal.alarm(60)
            os._exit(work())
        forked.set()
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    """
    assert python(script).stdout == "21\n"


@posix
@pytest.mark.parametrize("name", [device.name for device in ab.devices()[1:]])
def test_a_forked_child_is_told_that_it_has_no_gpu(name):
    script = """
        import os, sys, abreast as ab
        with ab.on(sys.argv[1]):
            ab.evaluate(x := ab.map(abs, [-1]))
        if (pid := os.fork()) == 0:
            try:
                x.numpy()
            except ab.DeviceError as error:
                print(error.cause, ab.map(abs, [-2]).item(), flush=True)
            os._exit(0)
        os.waitpid(pid, 0)
    """
    assert python(script, name).stdout.endswith("forked after it started 2\n")


@posix
@pytest.mark.parametrize("name", [x.name for x in ab.devices()[1:] if x.uses_host_cores])
def test_a_fork_waits_for_a_driver_that_may_be_loading_a_kernel(name, tmp_path):
    script = """
        import os, sys, abreast as ab
        with ab.on(device := next(x for x in ab.devices() if x.name == sys.argv[1])):
            ab.evaluate(ab.map(abs, [-1]))
        if os.fork() == 0:
            os._exit(0)
        print(device.context._last_launch.command_execution_status)
    """
    assert python(script, name, POCL_CACHE_DIR=tmp_path).stdout == "0\n"


def test_exit_is_silent_with_work_unfinished(device):
    script = """
        import sys, threading, time, numpy as np, abreast as ab
        ab.configure(device=sys.argv[1])
        cycle = [ab.map(abs, np.ones(10**5)), ab.map(abs, [1]), ab.map(lambda i: (1, 2)[i], [5])]
        ab.evaluate(cycle[0], cycle[2])
        cycle.append(cycle)
        def forever():
            with ab.on("cpu"):
                while True:
                    ab.reduce(max, range(10**8), 0).item()
        threading.Thread(target=forever, daemon=True).start()
        time.sleep(0.5)
    """
    assert python(script, device).stderr == ""


def test_a_thread_that_outlives_the_main_one_can_compile():
    script = """
        import threading, abreast as ab
        def late():
            threading.main_thread().join()
            with ab.on("cpu"):
                print(ab.map(lambda v: v * 11, [3]).item())
        ab.map
        threading.Thread(target=late).start()
    """
    assert python(script, ABREAST_CACHE_DIR=os.devnull).stdout == "33\n"


@pytest.mark.parametrize("name", [x.name for x in ab.devices()[1:]])
def test_ctrl_c_stops_a_loop_on_another_device(name):
    script = """
        import signal, sys, numpy as np, abreast as ab
        def spin(v):
            while v & 1:
                v += 2
            return v
        ab.configure(device=sys.argv[1])
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        sys.unraisablehook = lambda _: signal.alarm(1)  # It was lost in a finaliser.
        many = 10**7 if sys.argv[1].startswith("cuda") else 10**5
        for count in (1, many, many):
            assert ab.map(spin, np.full(count, 4)).sum() == 4 * count
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.5)
                ab.map(spin, np.ones(count, int)).sum().item()
            except KeyboardInterrupt:
                print("stopped", ab.reduce(max, range(10**6), 0).item())
    """
    assert python(script, name).stdout == "stopped 999999\n" * 3
