import re
import tomllib
from pathlib import Path

import msgspec

from clwatch.config.reading import read_config
from clwatch.protocol import limits
from clwatch.protocol.settings import Config
from clwatchd.config import DaemonConfig, Limits, ProjectTable, read_daemon_config
from support.user import REPO


def uncommented(name):
    return re.sub(r"(?m)^#(?=\S)", "", (REPO / "config" / name).read_text())


def keys(kind):
    return {field.encode_name for field in msgspec.structs.fields(kind)}


def test_the_daemons_example_shows_every_key_and_the_true_defaults(tmp_path):
    (tmp_path / "all.toml").write_text(text := uncommented("clwatchd.toml"))
    shown = tomllib.loads(text)
    assert shown.keys() == keys(DaemonConfig)
    assert (shown["limits"].keys(), shown["projects"]["blas"].keys()) == (keys(Limits), keys(ProjectTable))
    assert (
        msgspec.structs.replace(read_daemon_config(tmp_path / "all.toml").limits, memory_mib=None) == Limits()
    )
    assert read_daemon_config(REPO / "config/clwatchd.toml").state == Path("/var/lib/clwatch")


def test_the_projects_example_shows_every_key_and_sets_none():
    text = uncommented("clwatch.toml")
    assert tomllib.loads(text).keys() == keys(Config)
    assert read_config(text.encode(), "clwatch.toml").programs["saxpy.cl"].launch
    assert read_config((REPO / "config/clwatch.toml").read_bytes(), "clwatch.toml") == Config()


def test_every_limit_is_documented():
    page = (REPO / "docs/security.md").read_text()
    names = {name for name in vars(limits) if name.isupper()} - {"MIB"}
    assert not [name for name in names | keys(Limits) if f"{name}`" not in page]
