"""A host program that knows nothing of clwatch. Try: clwatch capture -- python examples/host/heat.py"""

from pathlib import Path

import numpy as np
import pyopencl as cl
import pyopencl.array

SIDE, STEPS = 512, 200

queue = cl.CommandQueue(cl.create_some_context(interactive=False))
source = Path(__file__).with_name("heat.cl").read_text()
diffuse = cl.Program(queue.context, source).build([f"-DSIDE={SIDE}"]).diffuse

plate = np.zeros((SIDE, SIDE), np.float32)
plate[200:312, 200:312] = 100
now, then = (cl.array.to_device(queue, plate) for _ in range(2))
for _ in range(STEPS):
    diffuse(queue, (SIDE - 2, SIDE - 2), None, then.data, now.data, np.float32(0.2))
    now, then = then, now
kelvin = now + 273.15  # a kernel that pyopencl generates
print(f"the mean temperature is {kelvin.get().mean():.2f} K")
