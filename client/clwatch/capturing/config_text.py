"""The text of a capture's clwatch.toml, laid out to be read and edited."""

import json
from collections.abc import Iterable, Iterator

from clwatch.capturing.entries import LaunchEntry
from clwatch.capturing.layout import Placed, Table
from clwatch.config.tables import key_path

_BY_LINE = ("args", "expect", "buffers", "defines")


def config_text(top: Table, programs: Iterable[tuple[Placed, list[LaunchEntry] | None]]) -> str:
    """A program whose launches are None is commented out."""
    lines = ["# Written by `clwatch capture`. It is an ordinary project, and yours to edit.", *_keys(top)]
    for placed, entries in programs:
        title = key_path("programs", placed.name)
        buffers = {name: data for entry in entries or () for name, data in entry.buffers.items()}
        table = [f"[{title}]", *_keys(placed.table | {"buffers": buffers})]
        if entries is None:
            table = [
                f"# {line}"
                for line in ("No kernel of this program was launched. Uncomment it to build it.", *table)
            ]
        lines += ("", *table)
        for entry in entries or ():
            lines += ("", f"[[{title}.launch]]", *_keys(entry.table))
    return "\n".join(lines) + "\n"


def _keys(table: Table) -> Iterator[str]:
    for key, value in table.items():
        if key == "target" and isinstance(value, dict):
            yield from (f"{key_path(key, name)}.{line}" for name, own in value.items() for line in _keys(own))
        elif key in _BY_LINE and isinstance(value, dict):
            yield from (f"{key_path(key, name)} = {_value(inner)}" for name, inner in value.items())
        elif value or key == "outputs":
            yield f"{key} = {_value(value)}"


def _value(value: object) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{key} = {_value(inner)}' for key, inner in value.items())} }}"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
