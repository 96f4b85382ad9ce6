"""Reads `clwatch.toml`, and checks what its types cannot."""

import re
from collections.abc import Iterator

from clwatch.config.merge import split_options
from clwatch.config.tables import key_path, parse
from clwatch.protocol.errors import UsageError, suggest
from clwatch.protocol.settings import Config, ProgramTable, TargetTable

_MACRO = re.compile(r"[A-Za-z_$][\w$]*(\([\w\s,.]*\))?")
_VENDORS = ("amd", "nvidia", "intel", "cpu")


def read_config(content: bytes, file: str) -> Config:
    config = parse(content, Config, file)
    for key, name in target_tables(config):
        if hint := _misnamed(name.lower()):
            raise UsageError(f"{file}: {key}: matches no target{hint}")
    for name, program in config.programs.items():
        if program.sources and program.link:
            raise UsageError(f"{file}: {key_path('programs', name)}: give `sources` or `link`, not both")
    for key, table in flag_tables(config):
        try:
            check_flags(table)
        except UsageError as error:
            raise UsageError(f"{file}: {key}{': ' if key else ''}{error}") from None
    return config


def target_tables(config: Config) -> Iterator[tuple[str, str]]:
    """The key and the NAME of each `[target.NAME]`."""
    for path, owner in _owners(config):
        yield from ((key_path(key_path(path, "target"), name), name) for name in owner.target)


def flag_tables(config: Config) -> Iterator[tuple[str, TargetTable | ProgramTable]]:
    """Each table that may hold options, with its key."""
    for path, owner in _owners(config):
        yield path, owner
        yield from ((key_path(key_path(path, "target"), name), one) for name, one in owner.target.items())


def _owners(config: Config) -> list[tuple[str, Config | ProgramTable]]:
    return [("", config), *((key_path("programs", name), table) for name, table in config.programs.items())]


def _misnamed(name: str) -> str:
    """Other names may be of another host's devices, so a table that applies to nothing here is no mistake."""
    if name in ("gpu", "devices"):
        return f"; name a vendor ({', '.join(_VENDORS)}), a target or a glob"
    return suggest(name, _VENDORS) if name.isalpha() and name not in _VENDORS else ""


def check_flags(table: TargetTable | ProgramTable) -> None:
    _, in_options, folders = split_options(table.options)
    for name, value in (*in_options, *table.defines.items()):
        values = value if isinstance(value, tuple) else (value,)
        if not _MACRO.fullmatch(name):
            raise UsageError(f"the define {name!r} is not a macro's name")
        if not values:
            raise UsageError(f"the define {name} lists no value")
        if any(re.search(r"[\r\n\0]|\\\s*\Z", str(one)) for one in values):
            raise UsageError(f"the define {name} must be one line, and not end with a backslash")
    if any("\0" in folder for folder in (*folders, *table.include)):
        raise UsageError("an include folder's name holds a NUL character")
