"""The programs that the host built. Equal ones have one number, whichever process or context built them."""

import os
import threading

from clwatch.capturing import units
from clwatch.capturing.units import Unit
from clwatch.capturing.wire import Call
from clwatch.protocol.record import Record, sha256


class HostProgram(Record):
    units: tuple[Unit, ...]
    link_options: tuple[str, ...] = ()


class Programs:
    """Each method that takes a call reads one topic, and gives the answer. Number 0 is no program."""

    def __init__(self) -> None:
        self.by_number: dict[int, HostProgram] = {}
        self.whole: dict[int, bool] = {}
        """Those that were built or linked, and not only compiled; and whether that ever succeeded."""
        self._numbers: dict[str, int] = {}
        self._exported: dict[str, int] = {}
        self._constants: dict[tuple[int, int], dict[int, bytes]] = {}
        self._lock = threading.Lock()

    def binary(self, call: Call) -> int:
        content = call.blob()
        return self._exported.get(sha256(content)) or self._add(HostProgram((Unit(".bin", content),)))

    def export(self, call: Call) -> int:
        number, content = call.word(), call.blob()
        if number and content:
            self._exported[sha256(content)] = number
        return 0

    def specialize(self, call: Call, process: int) -> int:
        (handle, constant), value = call.words(2), call.blob()
        self._constants.setdefault((process, handle), {})[constant] = value
        return 0

    def build(self, call: Call, process: int) -> int:
        handle, binary, earlier = call.words(3)
        text, spirv, options, folder = (
            call.blob().rstrip(b"\0"),
            call.blob(),
            call.text(),
            os.fsdecode(call.blob()),
        )
        driver = call.text()
        embedded = {call.text(): call.blob().rstrip(b"\0") for _ in range(call.word())}
        if binary or not (text or spirv):
            number = binary or earlier
        elif spirv:
            module = units.specialized(spirv, self._constants.pop((process, handle), {}))
            number = self._add(HostProgram((Unit(".spv", module, units.split(options)[0]),)))
        else:
            number = self._add(HostProgram((units.source_unit(text, options, folder, embedded, driver),)))
        has_failed, is_whole = call.words(2)
        if number and is_whole:
            self.whole[number] = self.whole.get(number, False) or not has_failed
        return number

    def link(self, call: Call) -> int:
        options = units.split(call.text())[0]
        parts = [self.by_number.get(max(call.words(2))) for _ in range(call.word())]
        if not (known := [part for part in parts if part]) or len(known) < len(parts):
            return 0
        inherited = (option for part in known for option in part.link_options)
        kept = (
            one for one in (*inherited, *options) if one not in ("-create-library", "-enable-link-options")
        )
        number = self._add(HostProgram(tuple(unit for part in known for unit in part.units), tuple(kept)))
        if "-create-library" not in options:
            self.whole[number] = True
        return number

    def _add(self, program: HostProgram) -> int:
        key = sha256(ascii(program).encode())  # a path need not be UTF-8
        with self._lock:
            number = self._numbers.setdefault(key, len(self._numbers) + 1)
            self.by_number.setdefault(number, program)
        return number
