"""A listing as rows, each tied to its instruction and source line."""

import re
from collections.abc import Iterator

from clwatch.protocol.analysis import KernelAnalysis, Kind
from clwatch.protocol.record import Record
from clwatch.views.listing import split_instruction

_SOURCE_COMMENT = re.compile(r"; .+?:\d+(  |\Z)")


class ListingRow(Record):
    text: str
    """All of a label or a comment, or an instruction's operands."""
    mnemonic: str = ""
    kind: str = "comment"
    """An instruction's class, or `label` or `comment`."""
    source: int | None = None
    live: int | None = None


def rows(
    listing: str, found: KernelAnalysis | None, kinds: tuple[Kind, ...], *, beside: bool
) -> Iterator[ListingRow]:
    """If the source stands `beside` it, the comments that quote the source are left out."""
    index_at = {line: index for index, line in enumerate(found.listing_line)} if found else {}
    for number, text in enumerate(listing.removesuffix("\n").split("\n"), 1):
        if found and (index := index_at.get(number)) is not None:
            mnemonic, operands = split_instruction(text.lstrip())
            live = found.live_vector.registers[index] if found.live_vector else None
            yield ListingRow(operands, mnemonic, kinds[found.kind[index]], found.source[index], live)
        elif not text.startswith(";"):
            yield ListingRow(text, kind="plain" if text.startswith(" ") else "label")
        elif not (beside and _SOURCE_COMMENT.match(text)):
            yield ListingRow(text)
