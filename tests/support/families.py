"""A warm worker for any target, for tests that every family of targets must pass."""

import pytest

from clwatchd.toolchains.backends import BACKENDS
from support.worker import Worker

_FIXTURES = {"gfx": "amd", "sm_": "nvidia", "intel-": "intel", "cpu": "cpu"}


@pytest.fixture(scope="session")
def _clang_workers():
    workers = {}
    yield workers
    for worker in workers.values():
        worker.__exit__()


@pytest.fixture
def build_for(request, _clang_workers, tmp_path_factory):
    def worker(target):
        for prefix, fixture in _FIXTURES.items():
            if target.startswith(prefix):
                return request.getfixturevalue(fixture)
        if target not in _clang_workers:
            if not (found := BACKENDS[target].locate()):
                pytest.skip(f"needs {BACKENDS[target].install}")
            _clang_workers[target] = Worker(found[0], tmp_path_factory.mktemp(target))
        return _clang_workers[target]

    return lambda target, files, **settings: worker(target).build(target, files, **settings)
