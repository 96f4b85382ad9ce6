"""What the tests of NVIDIA's targets share."""

import pytest

from clwatchd.worker.backends import clang, nvidia

needs_offline_nvidia = pytest.mark.skipif(
    not (nvidia.locate() and clang.libclc("nvptx64--nvidiacl.bc")),
    reason="needs the `nvidia` extra, clang-22 and libclc-22",
)
