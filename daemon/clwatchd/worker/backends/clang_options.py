"""A user's `clBuildProgram` options, for the targets that have clang and no driver to stand before it."""

import re
from collections.abc import Sequence

_STANDARD = re.compile(
    r"-cl-(single-precision-constant|denorms-are-zero|fp32-correctly-rounded-divide-sqrt|mad-enable"
    r"|no-signed-zeros|unsafe-math-optimizations|finite-math-only|fast-relaxed-math|strict-aliasing"
    r"|uniform-work-group-size|std=.*)|-O[0-3sg]|-w|-W[\w=+-]+|-m(no-)?(cumode|wavefrontsize64)"
)
_CLANGS = re.compile(r"-(?!fplugin|fpass-plugin|fsyntax-only|mcpu|march|mlink)([fmgRU]|cl-|pedantic).*")
"""clang's own options, less those that would change the kind of output, or load code into the compiler."""
_WITHOUT_EFFECT = re.compile(r"-cl-kernel-arg-info|-f(no-)?bin-\w+|-save-temps(=.*)?|-cl-no-subgroup-ifp")
"""Those that ask for what every build here gives, or promise what clang makes no use of."""
_SPELLINGS = {"-cl-opt-disable": "-O0", "-O": "-O3", "-O4": "-O3", "-O5": "-Os"}


class OptionError(ValueError):
    """Fails the build for this target only: another vendor's compiler may take the option."""


def words(given: Sequence[str]) -> list[str]:
    """As clang spells them. Raises `OptionError`."""
    found: list[str] = []
    rest = iter(given)
    for word in rest:
        if word in ("-mllvm", "-Xclang"):
            value = next(rest, "")
            if not value.startswith("-"):
                raise OptionError(f"{word} must be followed by an option")
            found += (word, value if word == "-mllvm" else _checked(value))
        elif word.startswith("-Wb,"):  # how AMD's driver reaches the code generator
            found += (part for value in word.split(",")[1:] for part in ("-mllvm", value))
        elif word.startswith("-Wf,"):
            found += map(_checked, word.split(",")[1:])
        elif not _WITHOUT_EFFECT.fullmatch(word):
            found.append(_checked(_SPELLINGS.get(word, word)))
    return found


def are_standard(words: Sequence[str]) -> bool:
    return all(map(_STANDARD.fullmatch, words))


def _checked(word: str) -> str:
    if word.startswith(("-cl-nv-", "-cl-intel-", "-nv-")):
        raise OptionError(
            f"{word} is another vendor's option: move it to that vendor's [target.VENDOR] table"
        )
    if not (_STANDARD.fullmatch(word) or _CLANGS.fullmatch(word)):
        raise OptionError(
            f"this target does not take the option {word!r}. It takes those of clBuildProgram, "
            "clang's -f, -m, -g, -O and -W options, and -mllvm OPTION"
        )
    return word
