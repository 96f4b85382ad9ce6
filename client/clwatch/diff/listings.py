"""The difference in code between two `kernels/NAME.isa` files.

Lines of comment and the names of labels are not code. Where a branch leads is, and so is a
comment on an instruction, which for R600 holds its constants.
"""

import re
from collections.abc import Iterator
from itertools import pairwise

from clwatch.diff.alignment import Pair, common_lines

_CONTEXT = 3
_WORD = re.compile(r"[\w.$%]+")


class _Listing:
    """One listing, and those of its lines that are compared."""

    def __init__(self, text: bytes) -> None:
        self.lines = text.decode(errors="replace").removesuffix("\n").split("\n")
        labels = {line[:-1] for line in self.lines if line.endswith(":") and line[0] not in " ;"}
        code = {line: line for line in self.lines if line.startswith(" ")}
        named: dict[str, list[str]] = {}
        for line in code:
            if not labels.isdisjoint(words := _WORD.findall(line)):
                named[line] = [word for word in words if word in labels]
                code[line] = _WORD.sub(lambda word: "\0" if word[0] in labels else word[0], line)
        code.update((f"{label}:", ":") for used in named.values() for label in used)
        self.named = named
        """The labels that a line refers to."""
        self.numbers = [number for number, line in enumerate(self.lines) if line in code]
        self.shown = [self.lines[number] for number in self.numbers]
        self.keys = [code[line] for line in self.shown]

    def comments_before(self, index: int) -> list[str]:
        return self.lines[self.numbers[index - 1] + 1 if index else 0 : self.numbers[index]]


def listing_diff(old: bytes, new: bytes, name: str) -> bytes:
    """A unified diff, empty when the code is the same. Comments and context come from `new`."""
    if old == new:
        return b""
    before, after = _Listing(old), _Listing(new)
    lines = [line for hunk in _hunks(before, after) for line in _printed(before, after, hunk)]
    return "\n".join((f"--- a/{name}", f"+++ b/{name}", *lines, "")).encode() if lines else b""


def _unchanged(old: _Listing, new: _Listing) -> list[Pair]:
    pairs = (
        [(i, i) for i in range(len(old.keys))] if old.keys == new.keys else common_lines(old.keys, new.keys)
    )
    renamed = {old.shown[i][:-1]: new.shown[j][:-1] for i, j in pairs if old.keys[i] == ":"}

    def leads_elsewhere(i: int, j: int) -> bool:
        targets = zip(old.named[old.shown[i]], new.named.get(new.shown[j], ()), strict=False)
        return any(renamed.get(was, now) != now for was, now in targets)

    return [(i, j) for i, j in pairs if old.shown[i] not in old.named or not leads_elsewhere(i, j)]


def _hunks(old: _Listing, new: _Listing) -> Iterator[list[tuple[range, range]]]:
    """Each is a list of changes, as the lines removed and those added, whose contexts touch."""
    hunk: list[tuple[range, range]] = []
    for (i, j), (x, y) in pairwise(((-1, -1), *_unchanged(old, new), (len(old.keys), len(new.keys)))):
        if x - i > 1 or y - j > 1:
            if hunk and j + 1 - hunk[-1][1].stop > 2 * _CONTEXT:
                yield hunk
                hunk = []
            hunk.append((range(i + 1, x), range(j + 1, y)))
    if hunk:
        yield hunk


def _printed(old: _Listing, new: _Listing, hunk: list[tuple[range, range]]) -> list[str]:
    body: list[str] = []

    def show(mark: str, indices: range) -> None:
        for j in indices:
            body.extend(f" {comment}" for comment in new.comments_before(j))
            body.append(mark + new.shown[j])

    lead = min(_CONTEXT, hunk[0][1].start)
    first = done = hunk[0][1].start - lead
    for removed, added in hunk:
        show(" ", range(done, added.start))
        if added:  # the source line heads both the code that went and the code that came
            body.extend(f" {comment}" for comment in new.comments_before(added.start))
        body.extend(f"-{old.shown[i]}" for i in removed)
        body.extend(f"+{new.shown[j]}" for j in added[:1])
        show("+", added[1:])
        done = added.stop
    show(" ", range(done, min(done + _CONTEXT, len(new.keys))))

    def span(side: _Listing, index: int, others_mark: str) -> str:
        count = sum(line[0] != others_mark for line in body)
        return f"{(side.numbers[index - 1] + 1 if index else 0) + bool(count)},{count}"

    return [f"@@ -{span(old, hunk[0][0].start - lead, '+')} +{span(new, first, '-')} @@", *body]
