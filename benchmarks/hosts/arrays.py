"""Uses the kernels that pyopencl generates: random numbers, elementwise, reductions, scans and a sort."""

import numpy as np
import pyopencl as cl
import pyopencl.algorithm
import pyopencl.array
import pyopencl.clmath
import pyopencl.clrandom

queue = cl.CommandQueue(cl.create_some_context(interactive=False))
numbers = cl.clrandom.PhiloxGenerator(queue.context, seed=1).uniform(queue, 1 << 18, np.float32)
waves = cl.clmath.sin(3 * numbers + 1)
print("dot", cl.array.dot(numbers, waves).get(), "max", cl.array.max(waves[1000:]).get())
keys = (numbers * 256).astype(np.int32)
print("sum", cl.array.cumsum(keys).get()[-1])
sort = cl.algorithm.RadixSort(queue.context, "int *keys", key_expr="keys[i]", sort_arg_names=["keys"])
(ordered,), _ = sort(keys, key_bits=8)
print("median", ordered.get()[len(ordered) // 2])
