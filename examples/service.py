"""A service whose pricing function moves among NumPy, the CPU and OpenCL while it answers requests.

With no arguments it plays the operator too, and ends. With --serve it runs until Ctrl-C, for you to
steer with `abreast ctl` from another terminal.
"""

import argparse
import contextlib
import itertools
import os
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import abreast as ab

YEARS = 30
BONDS = 20_000


def bond_price(coupon, rate):
    discount = np.exp(-rate * YEARS)
    return coupon * (1 - discount) / np.expm1(rate) + 100 * discount


@ab.switchable
def price(coupons, rates):
    return bond_price(coupons, rates)


def priced_on(device):
    def price_there(coupons, rates):
        with ab.on(device):
            return ab.map(bond_price, coupons, rates).numpy()

    return price_there


def client(workers, stopping):
    """Send request after request, check each answer, and return how many there were."""
    random = np.random.default_rng(0)
    for answered in itertools.count():
        if stopping.is_set():
            return answered
        request = random.uniform(0, 8, BONDS), random.uniform(0.01, 0.1, BONDS)
        answer = workers.submit(price, *request).result()
        assert np.allclose(answer, bond_price(*request), rtol=1e-12)
        time.sleep(0.005)


def ctl(*words):
    print(f"\n$ abreast ctl {os.getpid()}", *words, flush=True)
    subprocess.run([sys.executable, "-m", "abreast", "ctl", str(os.getpid()), *words], check=True)


def operate(devices, traffic):
    for device in devices:
        ctl("select", "price", device.name.partition(":")[0])
        while not (ab.stats().launches[device.name] or traffic.done()):
            time.sleep(0.01)
    ctl("select", "price", "default")
    ctl("device", "cpu")
    ctl("stats")


def wait_for_the_operator(traffic):
    print(f"Try: abreast ctl {os.getpid()} select price cpu", flush=True)
    with contextlib.suppress(KeyboardInterrupt):
        traffic.result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--serve", action="store_true", help="run until Ctrl-C")
    serving = parser.parse_args().serve

    devices = [device for device in ab.devices() if device.name in ("cpu", "opencl:0")]
    for device in devices:
        price.add(device.name.partition(":")[0], priced_on(device))

    stopping = threading.Event()
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(3, "worker") as workers:
        if not serving:
            os.environ["ABREAST_CONTROL_DIR"] = folder  # Nobody else need find this run.
        ab.control.serve()
        traffic = workers.submit(client, workers, stopping)
        try:
            if serving:
                wait_for_the_operator(traffic)
            else:
                operate(devices, traffic)
        finally:
            stopping.set()
        print(f"\nAll {traffic.result():,} answers were right.")


if __name__ == "__main__":
    main()
