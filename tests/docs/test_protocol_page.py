"""docs/protocol.md and docs/mirror.md are enough to write a client from."""

import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

from clwatch.protocol import messages as m
from clwatch.protocol.report import Diagnostic, Kernel, Report
from clwatch.protocol.settings import Request
from clwatch.protocol.snapshot import Program, Snapshot
from support.lab import TARGET

DOCS = Path(__file__).parents[2] / "docs"
MESSAGES = get_args(m.FromClient | m.FromDaemon)


@pytest.mark.parametrize(
    ("page", "records"),
    [
        ("protocol.md", (*MESSAGES, m.ProjectState, m.Piece, Snapshot, Program, Request)),
        ("mirror.md", (Report, Kernel, Diagnostic)),
    ],
)
def test_every_message_and_field_is_on_its_page(page, records):
    quoted = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", (DOCS / page).read_text()))))
    names = {name for one in records for name in (*one.__struct_encode_fields__, one.__struct_config__.tag)}
    assert names - quoted <= {None}


def test_the_example_client_works(guest):
    (code,) = re.findall(r"```python\n(.*?)```", (DOCS / "protocol.md").read_text(), re.DOTALL)
    invite = guest("read").home / "config_home/clwatch/hosts/box.toml"
    printed = subprocess.check_output([sys.executable, "-c", code, invite], text=True, timeout=120)
    assert re.search(rf"'fft.cl {TARGET} program.bin' [1-9]", printed)
