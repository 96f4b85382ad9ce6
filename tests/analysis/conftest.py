import pytest

from clwatchd import toolchain
from clwatchd.backends import backend, clang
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


@pytest.fixture(scope="session")
def nvidia(tmp_path_factory):
    if not (found := backend("nvidia").locate()) or not clang.libclc("nvptx64--nvidiacl.bc"):
        pytest.skip("needs the `nvidia` extra, clang-22 and libclc-22")
    with Worker(found[0], tmp_path_factory.mktemp("nvidia")) as worker:
        yield worker


@pytest.fixture(scope="session")
def intel(tmp_path_factory):
    if not (found := backend("intel").locate()):
        pytest.skip("needs ocloc, from intel-opencl-icd")
    with Worker(found[0], tmp_path_factory.mktemp("intel")) as worker:
        yield worker
