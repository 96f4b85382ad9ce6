"""Results follow every change that matters, however it is made, and no other."""

import os
import shutil
import subprocess
from contextlib import ExitStack, closing

import pytest

import clwatch
from support.user import finished, kernel, until, write

USES = kernel(value="STEP", head='#include "outer.h"\n')


@pytest.fixture
def watch(user):
    with ExitStack() as stack:

        def start(path=".", **choices):
            saves = stack.enter_context(closing(clwatch.watch(path, targets="gfx1100", **choices)))
            return saves, next(saves)

        yield start


def programs(outcome):
    return [result.report.program for result in outcome]


def step(outcome):
    """The constant that the one result adds."""
    (result,) = outcome
    assert result.ok, result.diagnostics
    return next(number for number in range(41, 60) if f", {number}," in result.isa("k"))


def test_a_nested_header_changes_goes_returns_and_is_shadowed(watch, tmp_path):
    files = {"p/k.cl": USES, "p/plain.cl": kernel(), "inc/outer.h": "#include <inner.h> // why\n"}
    write(tmp_path, files | {"inc/inner.h": "#define STEP 41\n"})
    saves, first = watch("p", include="inc")
    assert programs(first) == ["k.cl", "plain.cl"]
    write(tmp_path, {"inc/inner.h": "#define STEP 42\n"})
    assert step(next(saves)) == 42
    (tmp_path / "inc/inner.h").unlink()
    (result,) = next(saves)
    assert "'inner.h' file not found" in result.diagnostics[0].message
    write(tmp_path, {"inc/inner.h": "#define STEP 43\n"})
    assert step(next(saves)) == 43
    write(tmp_path, {"p/outer.h": "#define STEP 44\n"})
    assert step(next(saves)) == 44


def test_a_header_appears_in_a_folder_that_did_not_exist(watch, tmp_path):
    head = '#if __has_include("../a/b/x.h")\n#include "../a/b/x.h"\n#else\n#define STEP 41\n#endif\n'
    write(tmp_path, {"p/k.cl": kernel(value="STEP", head=head)})
    saves, first = watch("p/k.cl")
    assert step(first) == 41
    write(tmp_path, {"a/b/x.h": "#define STEP 42\n"})
    assert step(next(saves)) == 42


def test_a_computed_include_rebuilds_only_those_that_read_the_file(watch, user, tmp_path):
    head = "#define Q(x) #x\n#define S(x) Q(x)\n#include S(WHERE/{}.h)\n"
    files = {f"{name}.cl": kernel(value="STEP", head=head.format(name)) for name in "ab"}
    write(tmp_path, files | {"lib/a.h": "#define STEP 41\n", "lib/b.h": "#define STEP 51\n"})
    where = {"WHERE": str(tmp_path / "lib")}
    saves, first = watch(defines=where)
    assert first.ok, first[0].diagnostics
    write(tmp_path, {"lib/b.h": "#define STEP 52\n"})
    assert step(next(saves)) == 52
    builds = user.status()["builds"]
    assert all(result.report.cached for result in clwatch.build(".", targets="gfx1100", defines=where))
    assert user.status()["builds"] == builds


def test_links_and_absolute_includes_are_followed(watch, tmp_path):
    head = f'#include "link.h"\n#include "linked/../up.h"\n#include "{tmp_path}/far/absolute.h"\n'
    files = {"far/real.h": "#define A 41\n", "far/up.h": "#define B 0\n", "far/absolute.h": "#define C 0\n"}
    write(tmp_path, files | {"p/k.cl": kernel(value="A + B + C", head=head), "far/deep/.keep": ""})
    (tmp_path / "p/link.h").symlink_to("../far/real.h")
    (tmp_path / "p/linked").symlink_to("../far/deep")
    (tmp_path / "root").symlink_to("p")
    saves, first = watch("root")
    assert step(first) == 41
    for name, text, wanted in (("real", "A 42", 42), ("up", "B 1", 43), ("absolute", "C 1", 44)):
        write(tmp_path, {f"far/{name}.h": f"#define {text}\n"})
        assert step(next(saves)) == wanted


def by_rename(path, text):
    path.with_name("k.cl.tmp123").write_text(text)
    path.with_name("k.cl.tmp123").rename(path)


def by_truncating_first(path, text):
    path.write_text("")
    path.write_text(text)


def as_vim_does(path, text):
    write(path.parent, {".k.cl.swp": "swap", "4913": "", "#k.cl#": "autosave"})
    path.with_name(".#k.cl").symlink_to("nobody@nowhere")
    path.rename(path.with_name("k.cl~"))
    path.write_text(text)


def with_a_backup_elsewhere(path, text):
    path.rename(path.parent.parent / "backup")
    path.write_text(text)


def keeping_size_and_time(path, text):
    before = path.stat()
    path.write_text(text)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    "save", [by_rename, by_truncating_first, as_vim_does, with_a_backup_elsewhere, keeping_size_and_time]
)
def test_each_way_of_saving_gives_one_right_result(watch, tmp_path, save):
    write(tmp_path, {"p/k.cl": kernel(value=41)})
    saves, _ = watch("p")
    save(tmp_path / "p/k.cl", kernel(value=42))
    assert step(next(saves)) == 42
    write(tmp_path, {"p/k.cl": kernel(value=43)})
    assert step(next(saves)) == 43


def test_moving_a_file_out_does_not_hold_up_later_events():
    from watchdog.observers.inotify_move_event_grouper import InotifyMoveEventGrouper

    import clwatch.sources.hints  # noqa: F401

    assert InotifyMoveEventGrouper()._queue.delay < 0.1


def test_git_checkout_and_the_baseline(watch, tmp_path):
    def git(*words):
        subprocess.run(
            ["git", "-c", "user.name=t", "-c", "user.email=t@t", *words], check=True, capture_output=True
        )

    write(tmp_path, {"k.cl": USES, "outer.h": "#define STEP 41\n"})
    git("init", "-b", "old")
    git("add", ".")
    git("commit", "-m", "old")
    git("checkout", "-b", "new")
    write(tmp_path, {"outer.h": "#define STEP 42 + x[1] * x[2]\n"})
    git("commit", "-am", "new")
    for _ in range(2):  # the second would show no change against the last save
        (result,) = clwatch.build(".", targets="gfx1100", baseline="old")
        assert result.kernels["k"].change["instructions"] > 0
    saves, _ = watch()
    git("checkout", "old")
    outcome = next(saves)
    assert step(outcome) == 41
    assert outcome[0].report.cached


def test_going_back_to_a_save_brings_its_warning_and_figures_back(watch, tmp_path):
    warned = kernel(value=41, head="#warning careful\n")
    write(tmp_path, {"k.cl": warned})
    saves, (first,) = watch()
    write(tmp_path, {"k.cl": kernel(value="x[3] * x[4]")})
    (second,) = next(saves)
    write(tmp_path, {"k.cl": warned})
    (third,) = next(saves)
    assert second.diagnostics == ()
    assert third.diagnostics == first.diagnostics != ()
    assert third.kernels["k"].vector_registers == first.kernels["k"].vector_registers
    assert third.kernels["k"].change["instructions"] == -second.kernels["k"].change["instructions"]


def test_folders_that_come_and_go(user, tmp_path):
    write(tmp_path, {"p/k.cl": kernel(), "elsewhere/deep/new.cl": kernel()})
    user.start("watch", "p", "-t", "gfx1100")
    out = tmp_path / "clwatch-out/local/p"
    finished(out / "k.cl/gfx1100", tmp_path / "p/k.cl")
    shutil.copytree(tmp_path / "elsewhere", tmp_path / "p/sub")
    new = tmp_path / "p/sub/deep/new.cl"
    finished(out / "sub/deep/new.cl/gfx1100", new)
    new.write_text(kernel(value=2))
    finished(out / "sub/deep/new.cl/gfx1100", new)
    shutil.rmtree(tmp_path / "p/sub")
    until(lambda: not (out / "sub").exists())
    assert (out / "k.cl/gfx1100/report.json").exists()


def test_a_burst_of_saves_ends_on_the_last(user, tmp_path):
    source = write(tmp_path, {"k.cl": kernel()}) / "k.cl"
    user.start("watch", ".", "-t", "gfx1100").says("1 built")
    builds = user.status()["builds"]
    for value in range(300):
        source.write_text(kernel(value=1000 + value))
    folder = tmp_path / "clwatch-out/local" / tmp_path.name / "k.cl/gfx1100"
    finished(folder, source)
    assert hex(1299) in (folder / "kernels/k.isa").read_text()
    assert user.status()["builds"] - builds < 100


def test_a_new_file_rebuilds_a_computed_include_only_if_it_could_shadow(watch, tmp_path):
    source = kernel(value="STEP", head="#include NAME\n")
    write(tmp_path, {"p/k.cl": source, "far/x.h": "#define STEP 41\n", "near/.keep": ""})
    saves, first = watch("p", defines={"NAME": "<x.h>"}, include=["near", "far"])
    assert step(first) == 41
    write(tmp_path, {"p/new.cl": kernel()})
    assert programs(next(saves)) == ["new.cl"]
    write(tmp_path, {"near/x.h": "#define STEP 42\n"})
    assert step(next(saves)) == 42


def test_a_computed_include_follows_its_macros_and_a_header_that_appears_beside_it(watch, tmp_path):
    head = "#define Q(x) #x\n#define S(x) Q(x)\n#define WHICH {}\n#include S(WHICH.tbl)\n"
    write(tmp_path, {"inc/one.tbl": "#define STEP 41\n", "inc/two.tbl": "#define STEP 42\n"})
    write(tmp_path, {"p/k.cl": kernel(value="STEP", head=head.format("one"))})
    saves, first = watch("p", include="inc")
    assert step(first) == 41
    write(tmp_path, {"p/k.cl": kernel(value="STEP", head=head.format("two"))})
    assert step(next(saves)) == 42
    write(tmp_path, {"p/two.tbl": "#define STEP 43\n"})
    assert step(next(saves)) == 43


def test_a_computed_include_follows_a_link_that_is_moved(user, tmp_path):
    headers = {"p/v1/x.h": "#define STEP 41\n", "p/v2/x.h": "#define STEP 42\n"}
    write(tmp_path, {"p/k.cl": kernel(value="STEP", head='#define F "now/x.h"\n#include F\n')} | headers)
    for version, wanted in (("v1", 41), ("v2", 42)):
        subprocess.run(["ln", "-sfn", version, "p/now"], check=True)
        assert step(clwatch.build("p", targets="gfx1100")) == wanted


def test_a_probe_in_a_define_notices_a_new_file(user, tmp_path):
    head = '#if HAS("x.h")\n#define STEP 42\n#else\n#define STEP 41\n#endif\n'
    write(tmp_path, {"p/k.cl": kernel(value="STEP", head=head)})
    for wanted in (41, 42):
        assert step(clwatch.build("p", targets="gfx1100", defines={"HAS": "__has_include"})) == wanted
        write(tmp_path, {"p/x.h": ""})


def test_a_folder_that_is_swapped_or_relinked(watch, tmp_path, monkeypatch):
    monkeypatch.setattr("clwatch.sources.watcher._RESCAN_SECONDS", 600)  # so that only events can tell
    source = kernel(value="A + B", head='#include "../common/a.h"\n#include "inc/b.h"\n')
    headers = {"common/a.h": "A 41", "next/a.h": "A 42", "v1/b.h": "B 0", "v2/b.h": "B 1"}
    write(tmp_path, {"p/k.cl": source} | {name: f"#define {text}\n" for name, text in headers.items()})
    (tmp_path / "p/inc").symlink_to("../v1")
    saves, first = watch("p")
    assert step(first) == 41
    (tmp_path / "common").rename(tmp_path / "old")
    (tmp_path / "next").rename(tmp_path / "common")
    assert step(next(saves)) == 42
    subprocess.run(["ln", "-sfn", "../v2", "p/inc"], check=True)
    assert step(next(saves)) == 43
    write(tmp_path, {"clwatch.toml": ""})
    assert "now governs" in next(saves).problems[0].message
