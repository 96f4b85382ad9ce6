"""A worker's private copy of a job's files, arranged so that every compiler treats them alike.

- Each file starts with `#line`, so messages and line tables name the user's path, never ours.
- Defines become `#define` lines: drivers split an option string at spaces, each in its own way.
- Include folders are reached through links with plain names: PoCL cannot take a space in -I.
- The compiler runs in a folder that holds only those links, since some drivers search it first.
"""

import codecs
import os
import posixpath
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from clwatch.protocol.errors import UsageError
from clwatchd.backends.interface import Unit
from clwatchd.workers.jobs import Recipe, Tree

_ROOT_LINK = ".root"
_INCLUDED = re.compile(rb'((?:#[ \t]*include|__has_include[ \t]*\()[ \t]*["<])([^">\r\n]+)')
_WRAPPED = re.compile(rb'(?>(?:\s|//[^\n]*+|/\*.*?\*/|#[^\n]*+)*)R"(\w*)\(', re.DOTALL)
_WIDE_MARKS = {
    codecs.BOM_UTF32_LE: "UTF-32",
    codecs.BOM_UTF32_BE: "UTF-32",
    codecs.BOM_UTF16_LE: "UTF-16",
    codecs.BOM_UTF16_BE: "UTF-16",
}


class Stage:
    """Kept from job to job, so that only what differs is written."""

    def __init__(self, scratch: Path) -> None:
        self.copy = scratch / "tree"
        self._cwd = scratch / "cwd"
        self._root = ""
        self._held: dict[str, tuple[str, bytes]] = {}
        self._lines: dict[str, list[bytes]] = {}

    def enter(self, recipe: Recipe, tree: Tree) -> Unit:
        """Makes the copy equal to `tree`, and the current folder the one to compile from."""
        self._update(tree)
        self._cwd.mkdir(exist_ok=True)
        os.chdir(self._cwd)
        for link in os.listdir():
            os.unlink(link)
        os.symlink(self.copy, _ROOT_LINK)
        links = [f".I{index}" for index in range(len(recipe.include_dirs))]
        for link, folder in zip(links, recipe.include_dirs, strict=True):
            self.path(folder).mkdir(parents=True, exist_ok=True)
            os.symlink(self.path(folder), link)
        main = recipe.sources[-1]
        if recipe.language in ("opencl", "clcpp"):
            text = self._joined(recipe, {})
        else:
            text = self.content(main).removeprefix(codecs.BOM_UTF8)
        return Unit(recipe.target, recipe.language, main, text, _options(recipe), (*links, "."))

    @contextmanager
    def swapped(self, recipe: Recipe, texts: dict[str, bytes]) -> Iterator[bytes]:
        """For a while, some files hold these `prepared` texts. Gives the program's text with them."""
        try:
            for name, text in texts.items():
                self.path(name).write_bytes(text)
            yield self._joined(recipe, texts)
        finally:
            for name in texts:
                self.path(name).write_bytes(prepared(name, self.content(name)))

    def content(self, name: str) -> bytes:
        return self._held[name][1]

    def path(self, name: str) -> Path:
        """The copy keeps each file's whole path, so `../` leads where it does for the user."""
        return self.copy / posixpath.normpath(posixpath.join("/", self._root, name)).lstrip("/")

    def source_line(self, name: str, number: int) -> str | None:
        if name not in self._lines:
            self._lines[name] = self._held[name][1].splitlines() if name in self._held else []
        lines = self._lines[name]
        return lines[number - 1].decode("utf-8-sig", "replace") if 0 < number <= len(lines) else None

    def _update(self, tree: Tree) -> None:
        held, self._lines = self._held, {}
        self._held = {
            name: (sha, tree.contents[sha] if sha in tree.contents else held[name][1])
            for name, sha in tree.files.items()
        }
        if tree.root != self._root or not held.keys() <= tree.files.keys():
            shutil.rmtree(self.copy, ignore_errors=True)
            self._root, held = tree.root, {}
        for name, (sha, content) in self._held.items():
            if name not in held or held[name][0] != sha:
                self.path(name).parent.mkdir(parents=True, exist_ok=True)
                self.path(name).write_bytes(prepared(name, content))

    def _joined(self, recipe: Recipe, texts: dict[str, bytes]) -> bytes:
        lines = ['#line 1 "<defines>"']
        lines += (f"#undef {option[2:]}" for option in recipe.options if option.startswith("-U"))
        for name, value in recipe.defines.items():
            if "\n" in name + value:
                raise UsageError(f"the define {name!r} holds a line break")
            path = value.strip('"')
            # A computed include may be given an absolute folder, as hashcat's INCLUDE_PATH is.
            if recipe.open_ended and path.startswith("/") and path != "/" and self.path(path).exists():
                value = value.replace("/", f"{_ROOT_LINK}/", 1)
            lines.append(f"#define {name} {value}")
        files = (
            self._pinned(name, texts.get(name) or prepared(name, self.content(name)), recipe.include_dirs)
            for name in recipe.sources
        )
        return b"\n\n".join(("\n".join(lines).encode(), *files)) + b"\n"

    def _pinned(self, source: str, text: bytes, folders: tuple[str, ...]) -> bytes:
        """To a driver, a source has no folder. A quoted include must still prefer the file beside it to a -I's."""
        beside = posixpath.dirname(source) or "."

        def pin(match: re.Match[bytes]) -> bytes:
            name = match[2].decode(errors="replace")
            holders = [folder for folder in folders if os.path.isfile(self.path(f"{folder}/{name}"))]
            is_shadowed = match[1].endswith(b'"') and beside in holders[1:]
            return match[1] + b".I%d/" % folders.index(beside) + match[2] if is_shadowed else match[0]

        return _INCLUDED.sub(pin, text)


def _options(recipe: Recipe) -> tuple[str, ...]:
    """A project's -cl-std is for its OpenCL C files. Its C++ files get the C++ that goes with that version."""
    options = [option for option in recipe.options if not option.startswith("-U")]
    versions = [option for option in options if option.startswith("-cl-std=")]
    version = "".join(versions[-1:]).upper()
    if recipe.language != "clcpp" or "++" in version:
        return tuple(options)
    cpp = "-cl-std=CLC++2021" if version.endswith("CL3.0") else "-cl-std=CLC++"
    return (*(option for option in options if option not in versions), cpp)


def prepared(name: str, content: bytes) -> bytes:
    """The file as the compiler reads it: the same bytes on the same lines, under its own name."""
    literal = name.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    header = f'#line 1 "{literal}"\n'.encode()
    if fault := encoding_fault(content):
        return header + f"#error {fault}\n".encode()
    content = _unwrapped(content.removeprefix(codecs.BOM_UTF8))
    return header + _INCLUDED.sub(lambda match: match[1] + _within_copy(match[2]), content)


def encoding_fault(content: bytes) -> str | None:
    encoding = next((name for mark, name in _WIDE_MARKS.items() if content.startswith(mark)), None)
    return encoding and f"this file is saved as {encoding}; save it as UTF-8"


def _within_copy(path: bytes) -> bytes:
    """The copy has its own root, and lacks the folders that a path only passes through."""
    if b"/../" in path:
        path = posixpath.normpath(path)
    return _ROOT_LINK.encode() + path if path.startswith(b"/") else path


def _unwrapped(content: bytes) -> bytes:
    """Blanks the quotes of a file that is a C++ raw string, or several in a row, for a host to include."""
    if not (wrapped := _WRAPPED.match(content)):
        return content
    strings = re.compile(rb'(R"%b\()(.*?)(\)%b";?)' % (wrapped[1], wrapped[1]), re.DOTALL)
    start = wrapped.start(1) - len(b'R"')
    return content[:start] + strings.sub(
        lambda m: b" " * len(m[1]) + m[2] + b" " * len(m[3]), content[start:]
    )
