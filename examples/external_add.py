"""A vector add written in CUDA C++ and in OpenCL C, run on each device that takes either."""

import numpy as np

import abreast as ab


@ab.external(cuda="external_add.cu", opencl="external_add.cl")
def vec_add(a: ab.In[np.float32], b: ab.In[np.float32], c: ab.Out[np.float32], n: np.int32): ...


def main():
    n, threads = 1_000_000, 256
    a, b = np.random.default_rng(0).random((2, n), np.float32)
    devices = [device for device in ab.devices() if device.name.startswith(("cuda", "opencl"))]
    if not devices:
        print("This needs a CUDA or OpenCL device. `abreast devices` says how to get one.")

    for device in devices:
        c = np.empty_like(a)
        with ab.on(device):
            vec_add[(n + threads - 1) // threads, threads](a, b, c, n)
        assert np.array_equal(c, a + b)
        print(f"{device.name} added {n:,} pairs")


if __name__ == "__main__":
    main()
