"""Declares only the built-in functions that a program names.

PoCL reads all of clang's `opencl-c.h` twice for each build, which is nine tenths of its front end's time
for a small kernel. A function that is named keeps all its overloads, so the IR is the same.
"""

import re
from collections import defaultdict
from pathlib import Path

from msgspec.structs import replace

from clwatch.languages.lexer import spliced, without_comments
from clwatchd.worker.backends.headers import ComputedInclude, texts
from clwatchd.worker.unit import Unit

_GUARD = b"_OPENCL_H_"
_DECLARATION = re.compile(rb"[\w *]*__ovld[\w *]*?(\w+) ?\([^()]*\);\s*")
_WORD = re.compile(rb"(?:_cl_)?(\w+)")
_SCANNED_BYTES = 1 << 20  # beyond this, looking for names costs what it saves


class NarrowedHeader:
    def __init__(self, headers: Path) -> None:
        text = spliced((headers / "opencl-c.h").read_bytes())
        self._lines = without_comments(text).splitlines(keepends=True)
        self._always: list[int] = []
        self._by_name: dict[bytes, list[int]] = defaultdict(list)
        whole = True  # whether the line before ended its declaration
        for number, line in enumerate(self._lines):
            if whole and (declaration := _DECLARATION.fullmatch(line)):
                self._by_name[declaration[1]].append(number)
            elif (code := line.strip()) and not code.startswith(b"#include"):
                self._always.append(number)
                whole = whole if code.startswith(b"#") else code.endswith(b";")

    def narrowed(self, unit: Unit) -> Unit | None:
        """None for C++, or if the names that the program uses cannot all be read from its text."""
        if unit.language != "opencl" or (names := _words(unit)) is None:
            return None
        numbers = sorted([*self._always, *(n for name in names for n in self._by_name.get(name, ()))])
        header = b"".join(self._lines[number] for number in numbers)
        text = b'#line 1 "<built-in>"\n#undef %b\n%b\n%b' % (_GUARD, header, unit.text)
        return replace(unit, text=text, options=(*unit.options, f"-D{_GUARD.decode()}"))


def _words(unit: Unit) -> set[bytes] | None:
    """Of the program and of every header that it may include."""
    size, words = 0, set[bytes]()
    try:
        for text in map(spliced, texts(unit)):
            size += len(text)
            if size > _SCANNED_BYTES or b"##" in text or b"%:" in text or b"??" in text:
                return None
            words.update(_WORD.findall(text))
    except ComputedInclude:
        return None
    return words
