"""The tiled matmul of `portable`, written in OpenCL C and run by PoCL on NumPy's own memory."""

import numpy as np
import pyopencl as cl

import abreast as ab
from benchmarks.contestants import Contestant, outputs
from benchmarks.contestants.portable import TILE

_SOURCE = """
__kernel __attribute__((reqd_work_group_size(TILE, TILE, 1))) void matmul(
    __global float* restrict out, __global const float* restrict a,
    __global const float* restrict b, int side)
{
    __local float a_tile[TILE][TILE], b_tile[TILE][TILE];
    int x = get_local_id(0), y = get_local_id(1);
    int column = get_global_id(0), row = get_global_id(1);
    float total = 0;
    for (int tile = 0; tile < get_num_groups(0); tile++) {
        int a_column = tile * TILE + x, b_row = tile * TILE + y;
        a_tile[y][x] = row < side && a_column < side ? a[row * side + a_column] : 0;
        b_tile[y][x] = b_row < side && column < side ? b[b_row * side + column] : 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < TILE; k++)
            total += a_tile[y][k] * b_tile[k][x];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (row < side && column < side)
        out[row * side + column] = total;
}
"""


def cpu():
    found = [each.context.device for each in ab.devices() if each.uses_host_cores]
    if not found:
        raise LookupError("no OpenCL driver offers the CPU")
    context, output = cl.Context(found[:1]), outputs()
    queue = cl.CommandQueue(context)
    kernel = cl.Program(context, _SOURCE).build([f"-DTILE={TILE}", "-cl-fast-relaxed-math"]).matmul

    def tiled_matmul(a, b):
        out, threads = output(a.shape, a.dtype), -(-len(a) // TILE) * TILE
        buffers = [cl.Buffer(context, cl.mem_flags.USE_HOST_PTR, hostbuf=x) for x in (out, a, b)]
        kernel(queue, (threads, threads), (TILE, TILE), *buffers, np.int32(len(a)))
        return cl.enqueue_map_buffer(queue, buffers[0], cl.map_flags.READ, 0, a.shape, a.dtype)[0]

    return Contestant({"tiled_matmul": tiled_matmul})
