"""Multiplies matrices with CLBlast's SGEMM: python gemm.py [REPEATS] [SIDE ...]"""

import ctypes
import sys
import time

import numpy as np
import pyopencl as cl
import pyopencl.array

ROW_MAJOR, AS_IT_IS = 101, 111
size, handle = ctypes.c_size_t, ctypes.c_void_p

sgemm = ctypes.CDLL("libclblast.so.1").CLBlastSgemm
matrix = [handle, size, size]
sgemm.argtypes = [
    *[ctypes.c_int] * 3,
    *[size] * 3,
    ctypes.c_float,
    *matrix * 2,
    ctypes.c_float,
    *matrix,
    *[handle] * 2,
]
queue = cl.CommandQueue(cl.create_some_context(interactive=False))


def multiply(side, a, b, c):
    a, b, c = ((one.data.int_ptr, 0, side) for one in (a, b, c))
    where = ctypes.byref(handle(queue.int_ptr))
    if code := sgemm(ROW_MAJOR, AS_IT_IS, AS_IT_IS, side, side, side, 1, *a, *b, 0, *c, where, None):
        sys.exit(f"CLBlast answered {code}")


repeats, *sides = map(int, sys.argv[1:] or (3, 100, 1000))  # a large matrix takes other kernels
for side in sides:
    given = np.random.default_rng(1).random((3, side, side), np.float32)
    matrices = [cl.array.to_device(queue, one) for one in given]
    multiply(side, *matrices)
    queue.finish()
    began = time.perf_counter()
    for _ in range(repeats):
        multiply(side, *matrices)
    queue.finish()
    print(f"{repeats} products of side {side} took {time.perf_counter() - began:.4f} s")
