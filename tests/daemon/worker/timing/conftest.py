import pytest

from support.timing import Rig, toolchain


@pytest.fixture(scope="session")
def cpu(tmp_path_factory):
    """For all tests of wrong kernels: none is ever sent to a GPU."""
    if not toolchain("cpu"):
        pytest.skip("no PoCL: run `clwatchd toolchain install`")
    with Rig("cpu", tmp_path_factory.mktemp("cpu")) as rig:
        yield rig


@pytest.fixture(scope="session")
def gpu(tmp_path_factory):
    if not toolchain("gpu"):
        pytest.skip("no NVIDIA GPU")
    with Rig("gpu", tmp_path_factory.mktemp("gpu")) as rig:
        yield rig


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def rig(request):
    return request.getfixturevalue(request.param)
