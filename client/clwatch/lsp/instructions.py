"""From a source line to its instructions in each listing."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from clwatch.lsp.lenses import Shown
from clwatch.lsp.texts import Text, Texts
from clwatch.protocol import analysis
from clwatch.protocol.errors import ClwatchError
from clwatch.protocol.record import Record
from clwatch.system.text import printable

_HOVER_LISTINGS = 6
_HOVER_LINES = 48  # shared among the listings


class Site(Record):
    """What one source line became in one kernel's listing."""

    shown: Shown
    source: analysis.Line
    listing: str
    lines: tuple[int, ...]
    """In the listing, from 0."""

    @property
    def file(self) -> Path:
        assert self.shown.entry.result.folder
        return self.shown.entry.result.folder / self.listing


class _Lines(Record):
    """The part of `KernelAnalysis` that is needed here."""

    listing: str
    listing_line: tuple[int, ...]
    source: tuple[int | None, ...]
    lines: tuple[analysis.Line, ...]


class _RawAnalysis(Record):
    kernels: dict[str, msgspec.Raw]


class Index:
    """Remembers which files each analysis names, so that a question reads only those that can answer it."""

    def __init__(self) -> None:
        self._files: dict[tuple[str, str], frozenset[str]] = {}

    def sites(self, kernels: Sequence[Shown], text: Text, line: int, texts: Texts) -> list[Site]:
        saved = text.saved(line)
        return [] if saved is None else list(self._sites(kernels, text, saved + 1, texts))

    def _sites(self, kernels: Sequence[Shown], text: Text, line: int, texts: Texts) -> Iterator[Site]:
        known, self._files = self._files, {}
        analyses: dict[str, dict[str, msgspec.Raw]] = {}
        for one in kernels:
            result = one.entry.result
            report = result.report
            if one.stale or not (blob := report.files.get(analysis.FILE)):
                continue
            if (files := known.get((blob, one.name))) is not None:
                self._files[blob, one.name] = files
                if not any(texts[os.path.join(report.root, file)] is text for file in files):
                    continue
            try:
                if blob not in analyses:
                    analyses[blob] = msgspec.json.decode(
                        result.read(analysis.FILE), type=_RawAnalysis
                    ).kernels
                found = msgspec.json.decode(analyses[blob][one.name], type=_Lines)
            except (ClwatchError, KeyError, ValueError):  # a newer save has replaced it, or it has no listing
                continue
            self._files[blob, one.name] = frozenset(source.file for source in found.lines)
            first = 0 if found.listing in report.stale else 1  # a stale listing has one more line at its top
            for index, source in enumerate(found.lines):
                if source.line == line and texts[os.path.join(report.root, source.file)] is text:
                    columns = zip(found.listing_line, found.source, strict=False)
                    lines = tuple(at - first for at, its in columns if its == index)
                    if lines and found.listing in report.files:
                        yield Site(one, source, found.listing, lines)


def hover(details: Sequence[str], sites: Sequence[Site]) -> str:
    """Markdown. Names and instructions stand only in code blocks, where they stay text."""
    blocks = [_fenced(details, "text")] if details else []
    for site in sites[:_HOVER_LISTINGS]:
        mix = ", ".join(f"{count} {kind}" for kind, count in site.source.mix.items())
        live = f"; {site.source.live_vector} live registers" * bool(site.source.live_vector)
        if code := _code(site, _HOVER_LINES // min(len(sites), _HOVER_LISTINGS)):
            lines = [f"; {site.shown.name} on {site.shown.label}: {mix}{live}", *code]
            blocks.append(_fenced(lines, "asm"))
    if len(sites) > _HOVER_LISTINGS:
        blocks.append(f"and in {len(sites) - _HOVER_LISTINGS} more listings")
    return "\n\n".join(blocks)


def _code(site: Site, most: int) -> list[str]:
    try:
        listing = site.shown.entry.result.read(site.listing).decode(errors="replace").split("\n")
    except ClwatchError:
        return []
    code = [listing[line].strip() for line in site.lines[:most] if line < len(listing)]
    more = len(site.lines) - most
    return code + [f"; and {more} more"] * (more > 0)


def _fenced(lines: Sequence[str], language: str) -> str:
    code = "\n".join(map(printable, lines))
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", code)), default=0))
    return f"{fence}{language}\n{code}\n{fence}"
