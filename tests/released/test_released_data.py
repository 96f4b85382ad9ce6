"""What a release stored opens, whole, in this code. record.py makes each archive."""

import json
import re
import shutil
import tarfile
from pathlib import Path

import pytest
from msgspec.structs import replace

from clwatch.check import baseline
from clwatch.client import Client
from clwatch.hosts.ask import Asker
from clwatch.protocol.record import sha256
from clwatch.protocol.settings import Request
from clwatch.sources.project import Project
from clwatch.tally import Tally
from support.lab import Host, acting_as, tree
from support.user import User, assert_whole, report

ROOT = "/srv/lab/examples"  # history and the mirror know a project by the path that it had


@pytest.fixture(scope="module", params=sorted(Path(__file__).parent.glob("*.tar.xz")), ids=lambda it: it.name)
def lab(request, tmp_path_factory):
    """The recorded host and its people, running this code. Only the port is new."""
    folder = tmp_path_factory.mktemp("released")
    with Host(folder / "box", "box") as box, User(folder / "ada") as ada, User(folder / "bob") as bob:
        with tarfile.open(request.param) as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)
            archive.extractall(folder)
        for file in (box.config, *folder.glob("*/config_home/clwatch/hosts/box.toml")):
            file.write_text(re.sub(r"tcp://127\.0\.0\.1:\d+", box.address, file.read_text()))
        box.up()
        box.folder, box.ada, box.bob = folder, ada, bob
        yield box


def test_the_keys_admit_each_person_in_their_role(lab):
    for person, role in ((lab.ada, "submit"), (lab.bob, "read")):
        with acting_as(person), Asker("box", start=False) as asker:
            assert asker.welcome.role == role


def test_the_history_has_every_revision_with_its_figures_times_and_files(lab):
    rows = json.loads((lab.folder / "history.json").read_text())["rows"]
    found = {}
    with acting_as(lab.ada), Asker("box", start=False) as asker:
        for revision in asker.history(ROOT):
            found[revision.id] = revision.report
            named = {*revision.sources.values(), *revision.report.files.values()}
            assert set(map(sha256, asker.blobs(named).values())) == named
    assert len(rows) > 10
    for row in rows:
        kernel = found[row["revision"]].kernels[row["kernel"]]
        assert (kernel.vector_registers, kernel.instructions) == (
            row["vector_registers"],
            row["instructions"],
        )
        assert (kernel.occupancy and kernel.occupancy.waves) == row["occupancy"]
        if row["launch"]:
            timing = kernel.timings[row["launch"]]
            assert (timing.median_ns, timing.verdict) == (row["median_ns"], row["verdict"])


def test_the_next_save_is_compared_with_the_stored_one_and_the_mirror_knows_its_files(lab, tmp_path):
    project = Path(shutil.copytree(lab.folder / "examples", tmp_path / "examples"))
    saxpy = project / "saxpy.cl"
    saxpy.write_text(saxpy.read_text().replace("sqrt(x[i])", "x[i]"))
    source = Project(project, Request(("saxpy.cl",), ("cpu", "gfx1100")))
    out, tally = lab.folder / "out", Tally()
    before = tree(out)
    with acting_as(lab.ada), Client(out, once=True) as client:
        client._peer("box").push(replace(source.rescan(), root=ROOT), source.content)
        for event in client.events():
            tally.add(event)
    assert tally.outcome().ok
    results = out / "box/examples/saxpy.cl"
    assert report(results / "gfx1100")["kernels"]["saxpy"]["change"]["instructions"] < 0
    timing = report(results / "cpu")["kernels"]["saxpy"]["timings"]["default"]
    assert timing["previous_ns"] and timing["differences"][0]["against"] == "previous"
    for folder in results.iterdir():
        assert_whole(folder)  # so none of its files was taken for the user's, and moved aside
    others = {name: blob for name, blob in before.items() if "/saxpy.cl/" not in name}
    assert others.items() <= tree(out).items()


def test_the_baseline_file_still_holds_its_kernels(lab, tmp_path):
    project = Path(shutil.copytree(lab.folder / "examples", tmp_path / "examples"))
    stored = json.loads((project / baseline.NAME).read_text())["kernels"]
    read = baseline.read(project / baseline.NAME).values()
    assert [(it.kernel, it.figures, list(it.times)) for it in read] == [
        (it["kernel"], it["figures"], list(it.get("times", ()))) for it in stored
    ]
    check = ("check", "saxpy.cl", "-t", "gfx1100", "--host", "box")
    assert lab.ada.json(*check, cwd=project)["compared"] >= 4
    saxpy = project / "saxpy.cl"
    saxpy.write_text(saxpy.read_text().replace("sqrt(x[i])", "tan(x[i]) * tan(y[i])"))
    assert "more than the baseline's" in lab.ada.run(*check, cwd=project, code=1).stdout


def test_edited_assembly_still_knows_its_original(lab):
    built = lab.ada.json(
        "build", "saxpy.gfx1100.s", "--host", "box", "-o", "new", cwd=lab.folder / "examples"
    )
    (result,) = built["results"]
    assert (result["status"], result["baseline"]) == ("ok", "saxpy.cl")
