"""What the tests of NVIDIA's targets share."""

import pytest

from clwatchd.toolchains import nvidia

needs_offline_nvidia = pytest.mark.skipif(
    not (nvidia.locate() and nvidia.compilers()),
    reason="needs the `nvidia` extra and libnvidia-nvvm: run .ci/install-nvvm",
)
