import random

from clwatch.protocol.record import sha256
from clwatch.protocol.settings import Request
from clwatch.sources.files import Fence
from clwatch.sources.project import Project
from support.user import kernel, write


def test_a_refresh_always_equals_a_first_look(tmp_path):
    chance = random.Random(11)
    names = ["a.cl", "b.cl", "sub/c.cl", "x.h", "y.h", "sub/x.h"]
    write(tmp_path, {"stays.cl": kernel()})
    project = Project(tmp_path, Request())
    project.rescan()
    includes = dict.fromkeys(names, "")
    for number in range(400):
        name = chance.choice(names)
        if chance.random() < 0.15:
            (tmp_path / name).unlink(missing_ok=True)
        else:
            if chance.random() < 0.4:
                includes[name] = "".join(
                    f'#include "{one}"\n' for one in chance.sample([*names, "../x.h"], 2)
                )
            write(tmp_path, {name: kernel(value=number, head=includes[name])})
        spellings = {path for path in project.looked_for() if project.reach.name(path) == name}
        snapshot = project.refresh(spellings or {name})
        assert snapshot == Project(tmp_path, Request()).rescan()
        assert all(sha256(project.content(blob)) == blob for blob in snapshot.files.values())


def test_nothing_outside_the_fence_is_read(tmp_path):
    source = kernel(head='#include "../secret.h"\n#include "link.h"\n')
    root = write(tmp_path, {"p/k.cl": source, "p/notes.txt": "private", "secret.h": "the secret"}) / "p"
    (root / "link.h").symlink_to("../secret.h")
    project = Project(root, Request(), lambda *_: Fence.around([root], "outside"))
    files = project.rescan().files
    assert sorted(files) == ["../secret.h", "k.cl", "link.h"]
    assert project.content(files["link.h"]) == b"#error link.h is outside\n"
    assert project.content(sha256(b"the secret")) is None


def test_an_emptied_folder_is_told_from_a_vanished_one(tmp_path):
    root = write(tmp_path / "p", {"k.cl": kernel()})
    project = Project(root, Request())
    assert project.rescan().programs
    (root / "k.cl").unlink()
    assert (project.rescan().scanned, project.snapshot.programs) == (True, {})
    root.rmdir()
    assert not project.rescan().scanned
    root.mkdir()
    assert not project.rescan().scanned
