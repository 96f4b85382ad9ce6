"""Clients that write to one mirror at the same time."""

import contextlib

import pytest

from clwatch.mirror.folder import Mirror
from clwatch.protocol.record import sha256
from support import wire
from support.user import assert_whole, finished, kernel, report, write


@pytest.fixture
def client(tmp_path):
    with contextlib.ExitStack() as stack:
        yield lambda name: stack.enter_context(contextlib.closing(Mirror(tmp_path, lambda _: sha256(name))))


def put(mirror, content):
    (result,), _ = mirror.apply([wire.report({"build.log": content})], {sha256(content): content})
    return result.folder


def prune(mirror):
    return mirror.prune("box", "/home/ada/blas", lambda slot, source: True)


def test_only_equal_settings_share_a_folder(client, tmp_path):
    first, equal, other = client(b"a"), client(b"a"), client(b"b")
    usual, beside = put(first, b"1"), put(other, b"2")
    assert put(equal, b"1") == usual != beside and beside.parent == usual.parent
    first.close()
    (tmp_path / ".clwatch/ledger.sqlite").unlink()
    assert put(client(b"b"), b"3") == beside
    equal.close()
    assert put(other, b"4") == beside and (usual / "build.log").read_bytes() == b"1"
    assert_whole(beside)


def test_a_client_that_has_ended_holds_nothing(client):
    first, other = client(b"a"), client(b"b")
    usual, beside = put(first, b"1"), put(other, b"2")
    first.close()
    other.close()
    assert beside.exists()
    assert put(client(b"c"), b"3") == usual and not beside.exists()


def test_pruning_spares_what_another_live_client_uses(client):
    first, equal, other = client(b"a"), client(b"a"), client(b"b")
    usual, _, beside = put(first, b"1"), put(equal, b"1"), put(other, b"2")
    assert not prune(client(b"c"))
    assert len(prune(first)) == 1 and usual.exists()
    assert len(prune(equal)) == 1 and not usual.exists()
    assert_whole(beside)
    assert len(prune(other)) == 1 and not beside.exists()


def test_a_build_leaves_a_watchs_result_alone_until_that_is_killed(user, tmp_path):
    project = write(tmp_path / "p", {"k.cl": kernel(value="N"), "inc/a.h": ""})
    same, usual = (project, "-t", "gfx1100", "-D", "N=1"), tmp_path / "clwatch-out/local/p/k.cl/gfx1100"
    watch = user.start("watch", *same)
    before = finished(usual, project / "k.cl")
    others = (
        ("-I", "p/inc"),
        ("--options", "-cl-mad-enable"),
        ("--no-run",),
        ("--kernel", "k"),
        ("-D", "N=2"),
    )
    for count, other in enumerate(others, 2):
        done = user.run("build", *same, *other)
        assert report(usual) == before and len(list(usual.parent.iterdir())) == count
        assert "gfx1100~other-" in done.stdout and "other settings" in done.stderr
    assert user.json("build", *same)["results"][0]["folder"] == str(usual)
    watch.kill()
    watch.wait()
    user.run("build", *same, "-D", "N=3")
    assert report(usual)["defines"] == {"N": "3"} and list(usual.parent.iterdir()) == [usual]
