"""A source file as lines of highlighted pieces."""

import posixpath

from pygments.lexer import Lexer, include, words
from pygments.lexers.asm import GasLexer, LlvmLexer
from pygments.lexers.c_cpp import CLexer
from pygments.lexers.ptx import PtxLexer
from pygments.token import Comment, Keyword, Number, Punctuation, String

from clwatch.protocol import limits

Pieces = list[tuple[str, str]]
"""Each piece's class in the style sheet, or none, and its text."""

_HIGHLIGHTED_BYTES = limits.MIB
_QUALIFIERS = ("kernel", "global", "local", "constant", "private", "read_only", "write_only", "read_write")
_CLASSES = (
    *((Comment.Preproc, "macro"), (Comment.PreprocFile, "string"), (Comment, "comment")),
    *((Keyword.Type, "type"), (Keyword, "keyword"), (String, "string"), (Number, "number")),
)


class _OpenClLexer(CLexer):  # type: ignore[misc]
    """Without the C lexer's search for function signatures, which backtracks over long tables."""

    tokens = {
        "root": [
            include("whitespace"),
            (words(_QUALIFIERS, prefix=r"(?:__)?", suffix=r"\b"), Keyword),
            (r"(?:u?(?:char|short|int|long)|half|float|double)(?:2|3|4|8|16)?\b", Keyword.Type),
            (r"(?:image\dd\w*|sampler|event)_t\b", Keyword.Type),
            include("statements"),
            (r"[{};]", Punctuation),
        ]
    }


_LEXERS: dict[str, type[Lexer]] = {".s": GasLexer, ".ll": LlvmLexer, ".ptx": PtxLexer}


def highlighted(name: str, content: bytes) -> list[Pieces]:
    """Lines are counted as a compiler counts them."""
    text = b"\n".join(content.splitlines()).decode("utf-8-sig", errors="replace")
    if len(content) > _HIGHLIGHTED_BYTES:
        return [[("", line)] for line in text.split("\n")]
    lexer = _LEXERS.get(posixpath.splitext(name)[1].lower(), _OpenClLexer)()
    lines: list[Pieces] = [[]]
    for _, token, value in lexer.get_tokens_unprocessed(text + "\n"):
        kind = next((kind for table, kind in _CLASSES if token in table), "")
        first, *rest = value.split("\n")
        lines[-1].append((kind, first))
        lines += ([(kind, piece)] for piece in rest)
    return lines[:-1]
