"""A warm worker for each back end."""

import pytest

from clwatchd.toolchains import embedded
from clwatchd.toolchains.backends import BACKENDS
from clwatchd.toolchains.nvidia import compilers
from support.worker import Worker


def started(name, tmp_path_factory):
    if not embedded.installed():
        pytest.skip("needs the embedded toolchain: run `clwatchd toolchain install`")
    found = next(each for each in BACKENDS[name].locate() if each.origin == "embedded")
    return Worker(found, tmp_path_factory.mktemp(name))


@pytest.fixture(scope="session")
def amd(tmp_path_factory):
    with started("amd", tmp_path_factory) as worker:
        yield worker


@pytest.fixture(scope="session")
def cpu(tmp_path_factory):
    with started("opencl", tmp_path_factory) as worker:
        yield worker


@pytest.fixture(scope="session")
def nvidia(tmp_path_factory):
    if not (found := BACKENDS["nvidia"].locate()) or not compilers():
        pytest.skip("needs the `nvidia` extra and libnvidia-nvvm: run .ci/install-nvvm")
    with Worker(found[0], tmp_path_factory.mktemp("nvidia")) as worker:
        yield worker


@pytest.fixture(scope="session")
def intel(tmp_path_factory):
    if not (found := BACKENDS["intel"].locate()):
        pytest.skip("needs ocloc, from intel-opencl-icd")
    with Worker(found[0], tmp_path_factory.mktemp("intel")) as worker:
        yield worker
