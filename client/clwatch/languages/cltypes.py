"""The type names that drivers give for kernel arguments."""

import re
from typing import Literal

from clwatch.protocol.report import Argument

_INTEGERS = {"char": 1, "short": 2, "int": 4, "long": 8}
SCALARS = (
    {name: f"i{size}" for name, size in _INTEGERS.items()}
    | {f"u{name}": f"u{size}" for name, size in _INTEGERS.items()}
    | {"half": "f2", "float": "f4", "double": "f8"}
)
"""Each with its kind and size in bytes, as numpy spells them."""
LANES = (2, 3, 4, 8, 16)
IMAGES = {"image1d_t": 1, "image1d_array_t": 2, "image2d_t": 2, "image2d_array_t": 3, "image3d_t": 3}
"""Each with how many numbers its size has."""
Kind = Literal["value", "buffer", "local", "image", "sampler"]

_QUALIFIER = re.compile(
    r"\b(?:__)?(?:const|volatile|restrict|global|constant|local|private|read_only|write_only|read_write)\b"
)


def element(argument: Argument) -> str:
    """The argument's type, or the one that it points to, without qualifiers."""
    name = " ".join(_QUALIFIER.sub("", argument.type).split()).removesuffix("*").strip()
    return re.sub(r"^unsigned (?=char|short|int|long)", "u", name)


def builtin(name: str) -> tuple[str, int] | None:
    """`float4` is ("float", 4). None for a name that only the program can explain."""
    scalar = name.rstrip("0123456789")
    lanes = name[len(scalar) :]
    return (scalar, int(lanes or 1)) if scalar in SCALARS and lanes in ("", *map(str, LANES)) else None


def builtin_bytes(name: str) -> int | None:
    if not (known := builtin(name)):
        return None
    scalar, lanes = known
    return int(SCALARS[scalar][1:]) * (4 if lanes == 3 else lanes)


def kind(argument: Argument) -> Kind:
    if argument.access or element(argument) in IMAGES:
        return "image"
    if argument.address_space == "private":
        return "sampler" if element(argument) == "sampler_t" else "value"
    return "local" if argument.address_space == "local" else "buffer"


def declaration(argument: Argument) -> str:
    space = f"{argument.address_space} " if kind(argument) in ("buffer", "local") else ""
    return f"{space}{element(argument)} {'*' if space else ''}{argument.name}"
