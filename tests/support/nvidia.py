"""What the tests of NVIDIA's targets share."""

import pytest

from clwatchd.toolchains import libclc, nvidia

needs_offline_nvidia = pytest.mark.skipif(
    not (nvidia.locate() and libclc.library("nvptx64--nvidiacl.bc")),
    reason="needs the `nvidia` extra, clang-22 and libclc-22",
)
