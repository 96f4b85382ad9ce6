import ast
import shutil
import tomllib
from pathlib import Path

import pytest

from clwatch.system import installed

CLIENT, DAEMON = map(Path, installed.packages())


def client_parts_imported(folder):
    for file in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                parent = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                names = ((parent + alias.name).split(".") for alias in node.names)
                yield from (parts[1] for parts in names if parts[0] == "clwatch" and parts[1:])


def test_it_covers_the_packages_that_the_daemon_imports_and_no_others():
    folders = [DAEMON, *(CLIENT / part for part in installed.SHARED)]
    assert {part for folder in folders for part in client_parts_imported(folder)} == set(installed.SHARED)


def test_it_covers_the_layers_below_the_daemon():
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())
    every = (contract.get("layers", []) for contract in project["tool"]["importlinter"]["contracts"])
    layers = next(layers for layers in every if "clwatch.protocol" in layers)
    daemon = next(number for number, layer in enumerate(layers) if "clwatchd" in layer)
    below = {name.strip() for layer in layers[daemon + 1 :] for name in layer.split("|")}
    assert below == {f"clwatch.{part}" for part in installed.SHARED}


@pytest.mark.parametrize(
    ("edited", "matters"),
    [("views/launch_template.py", False), ("views/times.py", False), ("config/merge.py", True)],
)
def test_only_an_edit_to_shared_code_changes_it(edited, matters, tmp_path, monkeypatch):
    copy = shutil.copytree(CLIENT, tmp_path / "clwatch", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(installed, "_CLIENT", str(copy))
    before = installed.code_identity(tmp_path)
    (copy / edited).write_text((copy / edited).read_text() + "# reworded\n")
    assert (installed.code_identity(tmp_path) != before) == matters
