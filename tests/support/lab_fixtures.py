"""A lab host and its people, for any test."""

import pytest

from support.lab import CONFIG, Host
from support.user import User, kernel, write


@pytest.fixture(scope="session")
def box(tmp_path_factory):
    """A host on loopback that watches the projects `blas` and `fft`. Tests must leave it running."""
    folder = tmp_path_factory.mktemp("lab")
    projects = {name: write(folder / name, CONFIG | {f"{name}.cl": kernel(name)}) for name in ("blas", "fft")}
    with Host(folder / "box", "box", projects, settings="jobs = 2") as host:
        host.projects = projects
        yield host.up()


@pytest.fixture
def guest(box, tmp_path):
    """Makes people who have joined `box`, each under a name that no other test uses."""
    people = []

    def make(role="submit", projects=()):
        people.append(person := User(tmp_path / f"person{len(people)}"))
        person.name = f"{tmp_path.name[-20:].strip('_')}-{len(people)}"
        person.invite = box.invite(person, person.name, role, projects)
        return person

    yield make
    for person in people:
        person.end_background()


@pytest.fixture
def project(tmp_path):
    return write(tmp_path / "mine", CONFIG | {"a.cl": kernel()})
