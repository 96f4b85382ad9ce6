import pytest

from clwatchd import toolchain
from clwatchd.backends import backend
from support.worker import Worker


def embedded(name, tmp_path_factory):
    if not toolchain.installed():
        pytest.skip("needs the embedded toolchain: run `clwatchd toolchain install`")
    found = next(each for each in backend(name).locate() if each.origin == "embedded")
    return Worker(found, tmp_path_factory.mktemp(name))


@pytest.fixture(scope="session")
def amd(tmp_path_factory):
    with embedded("amd", tmp_path_factory) as worker:
        yield worker


@pytest.fixture(scope="session")
def cpu(tmp_path_factory):
    with embedded("opencl", tmp_path_factory) as worker:
        yield worker
