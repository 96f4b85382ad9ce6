"""Integrates a detector's frame over its rings, with pyFAI's CSR method."""

import numpy as np
import pyFAI

integrator = pyFAI.load({"detector": "Pilatus100k", "dist": 0.1, "wavelength": 1e-10})
frame = np.random.default_rng(1).poisson(100, integrator.detector.shape).astype(np.int32)
for _ in range(10):
    result = integrator.integrate1d(frame, 500, method=("bbox", "csr", "opencl"), error_model="poisson")
print(result.method, result.intensity.mean())
