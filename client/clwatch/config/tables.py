"""Reads a TOML file into typed tables. A mistake names the file, the key and the nearest valid key."""

import json
import re
import unicodedata
from collections.abc import Collection, Iterator
from typing import Any, TypeVar

import msgspec

from clwatch.protocol.errors import UsageError, check_format, suggest
from clwatch.protocol.record import Table

T = TypeVar("T", bound=Table)
FORMAT = 1
_WORDS = {"str": "string", "int": "integer", "bool": "boolean", "object": "table", "float": "number"}


def parse(content: bytes, kind: type[T], file: str) -> T:
    import tomllib  # slow to load, and many a quick build has no configuration

    try:
        data = tomllib.loads(text := content.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise UsageError(
            f"{file}:{line}: this is not UTF-8 (perhaps UTF-16 or Latin-1); save it as UTF-8"
        ) from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{file}: {error}{_culprit(text, str(error))}") from None
    check_format(data, FORMAT, file)
    try:
        table = msgspec.convert(data, kind)
        msgspec.msgpack.encode(table)  # TOML's integers are unbounded, and the wire's are not
    except OverflowError:
        raise UsageError(f"{file}: an integer does not fit in 64 bits; write it as a string") from None
    except msgspec.ValidationError as error:
        from msgspec.inspect import type_info

        mistake = next(_mistakes(data, type_info(kind), "", kind.__struct_encode_fields__), None)
        raise UsageError(f"{file}: {mistake or _reworded(error)}") from None
    return table


def key_path(parent: str, key: str) -> str:
    spelt = key if re.fullmatch(r"[\w-]+", key) else json.dumps(key, ensure_ascii=False)
    return f"{parent}.{spelt}" if parent else spelt


def _culprit(text: str, message: str) -> str:
    """Names the character that the parser stopped at, if it is one that the eye takes for another."""
    if not (place := re.search(r"line (\d+), column (\d+)", message)):
        return ""
    found = text.replace("\r\n", "\n").split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1]
    if found == "\r":
        return "; end the lines with LF or CRLF, not CR alone"
    return "" if found.isascii() else f"; that is U+{ord(found):04X} {unicodedata.name(found, '')}".rstrip()


def _mistakes(value: Any, kind: Any, path: str, top: Collection[str]) -> Iterator[str]:
    """Innermost first. msgspec's own message hides dictionary keys, and knows no nearest key."""
    from msgspec import inspect

    for shape in kind.types if isinstance(kind, inspect.UnionType) else (kind,):
        if isinstance(value, list) and isinstance(shape, inspect.CollectionType):
            for index, item in enumerate(value):
                yield from _mistakes(item, shape.item_type, f"{path}[{index}]", top)
        elif isinstance(value, dict) and isinstance(shape, inspect.DictType):
            for key, item in value.items():
                yield from _mistakes(item, shape.value_type, key_path(path, key), top)
        elif isinstance(value, dict) and isinstance(shape, inspect.StructType):
            fields = {field.encode_name: field.type for field in shape.fields}
            for key, item in value.items():
                if key not in fields:
                    yield f"{key_path(path, key)}: unknown key{_hint(path, key, item, fields, top)}"
                elif (
                    f"{key}s" in fields
                    and isinstance(item, str | list)
                    and isinstance(fields[key], inspect.DictType)
                ):
                    yield f"{key_path(path, key)}: expected table; did you mean '{key}s'?"
                else:
                    yield from _mistakes(item, fields[key], key_path(path, key), top)
            try:
                msgspec.convert(value, shape.cls)
            except msgspec.ValidationError as error:
                yield _reworded(error, path)


def _hint(path: str, key: str, item: object, fields: Collection[str], top: Collection[str]) -> str:
    if key in top and not any(field.startswith(key) for field in fields):
        return "; it belongs at the top of the file, above every [table]"
    if "." in path and isinstance(item, dict) and item and all(inner in fields for inner in item):
        return f'; a name with a dot needs quotes, as in "{path.rpartition(".")[2]}.{key}"'
    return suggest(key, fields) or f"; the keys here are {', '.join(fields)}"


def _reworded(error: msgspec.ValidationError, parent: str = "") -> str:
    """msgspec's message in TOML's words, after the key that it is about."""
    message, _, place = str(error).partition(" - at `$")
    message = re.sub(r"\b(str|int|bool|object|float)\b(?=[^`]*`)", lambda word: _WORDS[word[0]], message)
    message = message.replace(" | null", "").replace(" | ", " or ").replace("`", "")
    message = message.replace("Object missing required field", "lacks the key")
    if message.startswith("Expected array, got "):
        message += "; write [[double brackets]]" if message.endswith("table") else "; put it in [brackets]"
    key = (parent + place.rstrip("`")).lstrip(".")
    return f"{key}: {message[0].lower()}{message[1:]}" if key else message
