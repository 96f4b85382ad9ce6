"""Build logs, read as diagnostics. Every OpenCL compiler in use descends from clang and words them alike."""

import posixpath
import re
from typing import cast

from clwatch.protocol import limits
from clwatch.protocol.report import Diagnostic, Severity

_SEVERITY = r"(?:fatal )?(?P<severity>error|warning|note)"
_PLACE = r"(?P<file>\S.*?):(?P<line>\d{1,9})(?::(?P<column>\d{1,9}))?"
_FORMS = (
    # PoCL puts the severity first, and where a macro was spelt after the place.
    re.compile(rf"{_SEVERITY}: {_PLACE}(?: <Spelling=.*?>)?: (?P<message>.*)"),
    re.compile(rf"{_PLACE}: {_SEVERITY}: (?P<message>.*)"),
    re.compile(rf"(?i)(?:[\w.+-]+: )?{_SEVERITY}: (?P<message>.*)"),
)
_LONGEST_LINE = 4096


def no_code(kernel: str) -> str:
    return (
        f"the optimiser left no code of {kernel}, because every path through it has undefined behaviour: "
        "look for a variable that is read before it is set, or a null pointer"
    )


def parse_log(log: str) -> list[Diagnostic]:
    found: dict[Diagnostic, None] = {}
    for line in log.split("\n"):
        match = next(filter(None, (form.match(line[:_LONGEST_LINE].rstrip()) for form in _FORMS)), None)
        if match:
            found[_diagnostic(match.groupdict())] = None
    # A flood of warnings must not push out the error that follows it.
    kept = set(sorted(found, key=lambda each: each.severity != "error")[: limits.DIAGNOSTICS])
    return [each for each in found if each in kept]


def _diagnostic(parts: dict[str, str]) -> Diagnostic:
    severity = cast(Severity, parts["severity"].lower())
    file = parts.get("file")
    if not file or file.startswith("<"):  # <built-in>, <unknown> and <defines> are no files
        return Diagnostic(None, None, None, severity, parts["message"])
    column = int(parts["column"]) if parts["column"] else None
    return Diagnostic(posixpath.normpath(file), int(parts["line"]), column, severity, parts["message"])
