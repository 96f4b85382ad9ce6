"""The mirrored folder (docs/mirror.md).

What is about to be written is noted first, so after a crash every file is still known to be ours or the
user's. The ledger holds nothing that the reports do not, so a damaged one is made anew from them.
"""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import msgspec

from clwatch.mirror import files, plan
from clwatch.mirror.ledger import Damaged, Ledger, Written
from clwatch.mirror.lock import locked
from clwatch.mirror.plan import REPORT
from clwatch.mirror.sink import Doomed
from clwatch.protocol.codec import ProtocolError
from clwatch.protocol.record import sha256
from clwatch.protocol.report import Report, Slot
from clwatch.results import Result
from clwatch.sources.files import MIRROR_FOLDER, MIRRORED_HOSTS

T = TypeVar("T")


class Mirror:
    def __init__(self, out: Path) -> None:
        self._out = out.absolute()
        self._own, self._hosts = self._out / MIRROR_FOLDER, self._out / MIRRORED_HOSTS
        self._incoming = f"{self._own}/incoming"
        self._ledger: Ledger | None = None

    def apply(
        self, reports: Sequence[Report], contents: Mapping[str, bytes]
    ) -> tuple[list[Result], set[str]]:
        for report in reports:
            plan.check_names(report.files)
        return self._in_turn(lambda ledger: self._apply(ledger, reports, contents))

    def prune(self, host: str, root: str, doomed: Doomed) -> list[Slot]:
        if not self._own.exists():
            return []
        return self._in_turn(lambda ledger: self._prune(ledger, host, root, doomed))

    def close(self) -> None:
        if self._ledger:
            self._ledger.close()
            self._ledger = None

    def _apply(
        self, ledger: Ledger, reports: Sequence[Report], contents: Mapping[str, bytes]
    ) -> tuple[list[Result], set[str]]:
        results, lacking, pending = [], set(), []
        with ledger.transaction():
            homes = {host: self._host_folder(ledger, host) for host in {report.host for report in reports}}
            for report in reports:
                folder, text = self._result_folder(ledger, homes[report.host], report), _text(report)
                wanted, ours = report.files | {REPORT: sha256(text)}, ledger.written(folder)
                found = files.Files(f"{self._out}/{folder}", {*wanted, *ours})
                steps = plan.steps(wanted, ours, found.hashes)
                if absent := {wanted[name] for name in steps.write if name != REPORT} - contents.keys():
                    lacking |= absent
                    continue
                results.append(Result(report, self._out / folder))
                if (meanwhile := _joined(ours, wanted)) != ours:
                    ledger.note(folder, report, meanwhile)
                new = {name: text if name == REPORT else contents[wanted[name]] for name in steps.write}
                pending.append((report, folder, found, steps, new, meanwhile, _joined({}, wanted)))
        with ledger.transaction():
            for report, folder, found, steps, new, meanwhile, at_last in pending:
                found.change(steps, new, self._incoming)
                if at_last != meanwhile:
                    ledger.note(folder, report, at_last)
        return results, lacking

    def _prune(self, ledger: Ledger, host: str, root: str, doomed: Doomed) -> list[Slot]:
        gone = []
        with ledger.transaction():
            for folder, entry in ledger.results(host, root).items():
                if doomed(entry.slot, entry.source):
                    found = files.Files(f"{self._out}/{folder}", entry.written)
                    found.change(plan.steps({}, entry.written, found.hashes), {}, self._incoming)
                    self._remove_if_empty(self._out / folder)
                    ledger.forget(folder)
                    gone.append(entry.slot)
        return gone

    def _in_turn(self, work: Callable[[Ledger], T]) -> T:
        if not (self._ledger and self._ledger.is_in_place):
            self._own.mkdir(parents=True, exist_ok=True)
        with locked(self._own / "lock"):
            try:
                return work(self._open())
            except Damaged:
                return work(self._open())

    def _open(self) -> Ledger:
        if not (self._ledger and self._ledger.is_in_place):
            self.close()
            os.makedirs(self._incoming, exist_ok=True)
            files.clear(self._incoming)
            if not self._hosts.exists():
                is_all_ours = set(os.listdir(self._out)) <= {MIRROR_FOLDER, ".gitignore"}
                self._ignore_in_git(self._out if is_all_ours else self._own)
                self._hosts.mkdir()
            self._ledger = Ledger(self._own / "ledger.sqlite", self._recover)
        return self._ledger

    def _host_folder(self, ledger: Ledger, host: str) -> str:
        def is_not_the_users(name: str) -> bool:
            return (self._hosts / name).exists() or not os.path.lexists(self._out / name)

        folder = _claim(ledger, "", host, filter(is_not_the_users, plan.choices(host, host)))
        if not (self._hosts / folder).exists():
            (self._hosts / folder).touch()
        if (self._own / ".gitignore").exists():  # OUT holds the user's files too
            self._ignore_in_git(self._out / folder)
        return folder

    def _result_folder(self, ledger: Ledger, folder: str, report: Report) -> str:
        for identity, name in plan.levels(report):
            folder = f"{folder}/{_claim(ledger, folder, identity, plan.choices(name, identity))}"
        return folder

    def _recover(self, ledger: Ledger) -> None:
        """Takes back each result that lies where we could have put it, and so not a user's copy of one."""
        for file in (file for host in os.listdir(self._hosts) for file in (self._out / host).rglob(REPORT)):
            try:
                report = msgspec.json.decode(file.read_bytes(), type=Report)
                plan.check_names(report.files)
            except (OSError, ValueError, ProtocolError):
                continue
            parts = file.parent.relative_to(self._out).parts
            levels = [(report.host, report.host), *plan.levels(report)]
            if len(parts) == len(levels) and all(
                part in plan.choices(name, identity)
                and ledger.claim("/".join(parts[:depth]), identity, [part]) == part
                for depth, (part, (identity, name)) in enumerate(zip(parts, levels, strict=True))
            ):
                written = report.files | {REPORT: sha256(_text(report))}
                ledger.note("/".join(parts), report, _joined({}, written))

    def _remove_if_empty(self, home: Path) -> None:
        for path in (home, *itertools.takewhile(lambda parent: parent != self._out, home.parents)):
            with contextlib.suppress(OSError):
                path.rmdir()

    def _ignore_in_git(self, folder: Path) -> None:
        if not os.path.lexists(folder / ".gitignore"):
            steps = plan.Steps([], [".gitignore"], [])
            files.Files(str(folder), ()).change(steps, {".gitignore": b"*\n"}, self._incoming)


def _claim(ledger: Ledger, parent: str, identity: str, choices: Iterator[str]) -> str:
    if name := ledger.claim(parent, identity, choices):
        return name
    raise OSError(f"no folder name is free for {identity[:200]!r} in {parent or 'the mirror'}")


def _text(report: Report) -> bytes:
    return msgspec.json.format(msgspec.json.encode(report)) + b"\n"


def _joined(ours: Written, wanted: Mapping[str, str]) -> Written:
    return ours | {name: sorted({*ours.get(name, ()), blob}) for name, blob in wanted.items()}
