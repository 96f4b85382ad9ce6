import contextlib
import os
import random
import shutil
import threading

import pytest

from clwatch.mirror import plan
from clwatch.mirror.folder import Mirror
from clwatch.protocol.codec import ProtocolError
from clwatch.protocol.record import sha256
from clwatch.protocol.report import Slot
from clwatch.protocol.settings import Request, TargetTable
from support import wire
from support.lab import tree
from support.user import assert_whole, report

NAMES = ("build.log", "program.s", "kernels/a.isa", "kernels/b.isa")


def put(out, files, mirror=None, **fields):
    with contextlib.nullcontext(mirror) if mirror else contextlib.closing(Mirror(out)) as mirror:
        (result,), lacking = mirror.apply(
            [wire.report(files, **fields)], {sha256(one): one for one in files.values()}
        )
    assert not lacking
    return result.folder


def prune(out, root="/home/ada/blas"):
    with contextlib.closing(Mirror(out)) as mirror:
        return mirror.prune("box", root, lambda slot, source: True)


def some_files(chance):
    names = chance.sample(NAMES, chance.randint(0, 4)) if chance.random() < 0.9 else ["kernels"]
    return {name: b"%d" % chance.randrange(5) for name in names}


class Killed(BaseException):
    pass


@pytest.mark.parametrize("seed", range(20))
def test_through_crashes_each_edit_is_kept_and_nothing_else(tmp_path, monkeypatch, seed):
    chance, edits, fuse = random.Random(seed), {}, []

    def fused(real):
        def call(*arguments):
            if fuse and fuse.pop():
                raise Killed
            return real(*arguments)

        return call

    for name in ("replace", "unlink"):
        monkeypatch.setattr(os, name, fused(getattr(os, name)))
    folder = put(tmp_path, {})
    for step in range(40):
        fuse[:] = [True, *[False] * chance.randrange(12)]
        with contextlib.suppress(Killed):
            put(tmp_path, some_files(chance)) if chance.random() < 0.9 else prune(tmp_path)
        fuse.clear()
        file = folder / chance.choice((*NAMES, "report.json"))
        if chance.random() < 0.2 and file.is_file() and not file.read_bytes().startswith(b"edit"):
            file.write_bytes(edit := b"edit %d" % step)
            edits[sha256(edit)] = file
    put(tmp_path, last := dict.fromkeys(NAMES, b"last"))
    found = tree(folder)
    assert {name: found.pop(name) for name in NAMES} == report(folder)["files"] == wire.report(last).files
    del found["report.json"]
    assert sorted(found.values()) == sorted(edits)


def test_an_edit_at_the_last_moment_is_kept(tmp_path, monkeypatch):
    folder, steps = put(tmp_path, {"program.s": b"old"}), plan.steps

    def plan_and_then_edit(*arguments):
        (folder / "program.s").write_text("my edit")
        return steps(*arguments)

    monkeypatch.setattr(plan, "steps", plan_and_then_edit)
    put(tmp_path, {"program.s": b"new"})
    assert (folder / "program.s").read_text() == "new"
    assert [file.read_text() for file in folder.glob("program.edited-*.s")] == ["my edit"]


def test_only_our_own_files_are_removed(tmp_path):
    folder = put(tmp_path, {"kernels/a.isa": b"a"})
    (folder / "notes.txt").write_text("mine")
    put(tmp_path, {"kernels/a.isa": b"a"}, program="deep/b.cl")
    assert len(prune(tmp_path)) == 2
    assert [path.relative_to(tmp_path).as_posix() for path in (tmp_path / "box").rglob("*")] == [
        *("box/blas", "box/blas/a.cl", "box/blas/a.cl/toy", "box/blas/a.cl/toy/notes.txt")
    ]


def test_a_folder_of_the_users_is_neither_entered_nor_hidden_from_git(tmp_path):
    (tmp_path / "box").mkdir()
    folder = put(tmp_path, {"build.log": b""})
    assert not list((tmp_path / "box").iterdir())
    assert not (tmp_path / ".gitignore").exists()
    assert (folder.parents[2] / ".gitignore").read_text() == "*\n"


def test_a_removed_folder_is_made_again(tmp_path):
    with contextlib.closing(Mirror(tmp_path / "out")) as mirror:
        put(None, {"build.log": b"1"}, mirror)
        shutil.rmtree(tmp_path / "out")
        assert_whole(put(None, {"build.log": b"1"}, mirror))
    assert (tmp_path / "out/.gitignore").read_text() == "*\n"


@pytest.mark.parametrize("seed", range(20))
def test_projects_of_one_name_keep_their_folders_when_the_ledger_is_damaged(tmp_path, seed):
    chance, roots = random.Random(seed), ["/ada/blas", "/bob/blas", "/eve/BLAS"]
    ledger = tmp_path / ".clwatch/ledger.sqlite"
    with contextlib.closing(Mirror(tmp_path)) as mirror:
        folders = {root: put(None, {"program.s": b"old"}, mirror, root=root) for root in roots}
        assert len({str(folder).casefold() for folder in folders.values()}) == 3
        copy = shutil.copytree(folders[roots[0]], folders[roots[0]].with_name("my-copy"))
        data = bytearray(ledger.read_bytes())
        used = [index for index, byte in enumerate(data) if byte and index >= 100]
        for index in chance.sample(used, chance.choice((1, 3, 100))):
            data[index] ^= 1 << chance.randrange(8)
        ledger.write_bytes(chance.choice((data, data, data, data[: len(data) // 2], b"", b"nonsense" * 99)))
        for root in reversed(roots):
            assert put(tmp_path, {"build.log": b"new"}, root=root) == folders[root]
            assert put(None, {"build.log": b"newer"}, mirror, root=root) == folders[root]
            assert_whole(folders[root])
    prune(tmp_path, roots[0])
    assert (copy / "program.s").exists()
    assert not folders[roots[0]].exists()


def test_two_clients_on_one_folder_leave_it_whole(tmp_path):
    failures = []

    def client(seed):
        chance = random.Random(seed)
        try:
            with contextlib.closing(Mirror(tmp_path)) as mirror:
                for _ in range(100):
                    put(None, some_files(chance), mirror, program=chance.choice(("a.cl", "b.cl")))
        except Exception as error:
            failures.append(error)

    threads = [threading.Thread(target=client, args=(seed,)) for seed in range(3)]
    for act in ("start", "join"):
        for thread in threads:
            getattr(thread, act)()
    assert not failures
    for program in ("a.cl", "b.cl"):
        assert_whole(tmp_path / "box/blas" / program / "toy")


@pytest.mark.parametrize(
    "names",
    [["../x"], ["/x"], ["a/../../x"], ["a\\..\\x"], [""], [".git/config"], ["a/b/c"], ["x\x1b"], ["x" * 300],
     ["report.json"], ["REPORT.json"], ["report.json/x"], ["a", "A"], ["a", "a/b"], ["C:x"], ["nul"]],
)  # fmt: skip
def test_unsafe_file_names_are_refused(tmp_path, names):
    with pytest.raises(ProtocolError, match="unsafe file names"):
        put(tmp_path / "out", dict.fromkeys(names, b""))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "name",
    ["..", "../../..", "/", "", "a\0b", "x" * 5000, "x/" * 5000, ".clwatch"],
    ids=lambda name: ascii(name[:9]),
)
@pytest.mark.parametrize("field", ["host", "project", "program", "target"])
def test_unsafe_folder_names_are_escaped(tmp_path, field, name):
    folder = put(tmp_path / "a/b/c/out", {"build.log": b""}, **{field: name})
    assert_whole(folder)
    assert not any(
        part.startswith(".") for part in folder.resolve().relative_to(tmp_path / "a/b/c/out").parts
    )


@pytest.mark.parametrize(
    ("asked", "old", "goes"),
    [
        (Request(), Slot("deleted.cl", "cpu", ""), True),
        (Request(), Slot("a.cl", "cpu", "N=1"), True),
        (Request(), Slot("a.cl", "gfx900", ""), False),
        (Request(targets=("cpu",)), Slot("deleted.cl", "gfx900", ""), False),
        (Request(paths=("a.cl",)), Slot("b.cl", "cpu", ""), False),
        (Request(flags=TargetTable(defines={"N": 2})), Slot("a.cl", "cpu", "N=1"), False),
        (None, Slot("a.cl", "gfx900", ""), True),
        (None, Slot("a.cl", "cpu", "N=2"), False),
    ],
)
def test_results_go_only_within_what_was_asked_for(asked, old, goes):
    assert plan.doomed([Slot("a.cl", "cpu", "N=2")], (), asked)(old, old.program) == goes
