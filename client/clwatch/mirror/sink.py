"""Where a client puts results: a mirrored folder, or memory."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from clwatch.protocol.report import Report, Slot
from clwatch.results import Result

Doomed = Callable[[Slot, str], bool]
"""Given a result's slot and source, whether it is to go."""


class Sink(Protocol):
    def apply(
        self, reports: Sequence[Report], contents: Mapping[str, bytes]
    ) -> tuple[list[Result], set[str]]:
        """Takes each report whose files it has or finds in `contents`. Also gives the blobs that the rest lack."""

    def prune(self, host: str, root: str, doomed: Doomed) -> list[Slot]: ...

    def close(self) -> None: ...


class MemorySink:
    def __init__(self) -> None:
        self._held: dict[tuple[str, str], dict[Slot, Result]] = {}

    def apply(
        self, reports: Sequence[Report], contents: Mapping[str, bytes]
    ) -> tuple[list[Result], set[str]]:
        results, lacking = [], set()
        for report in reports:
            held = self._held.setdefault((report.host, report.root), {})
            before = held[report.slot].contents if report.slot in held else {}
            if absent := {
                blob for blob in report.files.values() if blob not in contents and blob not in before
            }:
                lacking |= absent
            else:
                own = {
                    blob: before[blob] if blob in before else contents[blob] for blob in report.files.values()
                }
                held[report.slot] = Result(report, None, own)
                results.append(held[report.slot])
        return results, lacking

    def prune(self, host: str, root: str, doomed: Doomed) -> list[Slot]:
        held = self._held.get((host, root), {})
        gone = [slot for slot, result in held.items() if doomed(slot, result.report.source)]
        for slot in gone:
            del held[slot]
        return gone

    def close(self) -> None:
        pass
