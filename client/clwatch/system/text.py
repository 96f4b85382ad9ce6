"""Text from a source file, a compiler or a peer, made safe to show."""

import re

# Control characters, and the marks that reverse the direction of what follows.
_UNSAFE = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"


def printable(text: str) -> str:
    """One line that cannot move a terminal's cursor or change its state."""
    return printable_lines(text).replace("\n", "\\n")


def printable_lines(text: str) -> str:
    if text.isprintable():  # as nearly all is, which spares a quick build the compiling of the pattern
        return text
    return re.sub(_UNSAFE, lambda match: match[0].encode("unicode_escape").decode(), text)
