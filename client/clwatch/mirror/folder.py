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
from clwatch.mirror.holds import Holds
from clwatch.mirror.ledger import Damaged, Ledger, MirroredResult, Written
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
    def __init__(self, out: Path, settings: Callable[[str], str] = lambda host: sha256(b"")) -> None:
        """`settings` gives a hash of all that makes this client's results on a host differ from another's."""
        self._out, self._settings = out.absolute(), settings
        self._own, self._hosts = self._out / MIRROR_FOLDER, self._out / MIRRORED_HOSTS
        self._incoming = f"{self._own}/incoming"
        self._ledger: Ledger | None = None
        self._holds: Holds | None = None
        self._has_warned = False

    def apply(
        self, reports: Sequence[Report], contents: Mapping[str, bytes]
    ) -> tuple[list[Result], set[str]]:
        for report in reports:
            plan.check_names(report.files)
        return self._in_turn(lambda ledger, holds: self._apply(ledger, holds, reports, contents))

    def prune(self, host: str, root: str, doomed: Doomed) -> list[Slot]:
        if not self._own.exists():
            return []
        return self._in_turn(lambda ledger, holds: self._prune(ledger, holds, host, root, doomed))

    def close(self) -> None:
        for one in (self._ledger, self._holds):
            if one:
                one.close()
        self._ledger = self._holds = None

    def _apply(
        self, ledger: Ledger, holds: Holds, reports: Sequence[Report], contents: Mapping[str, bytes]
    ) -> tuple[list[Result], set[str]]:
        results, lacking, pending = [], set(), []
        taken: dict[str, str] = {}
        with ledger.transaction():
            homes = {host: self._host_folder(ledger, host) for host in {report.host for report in reports}}
            settings = {host: self._settings(host) for host in homes}
            for report in reports:
                usual = self._result_folder(ledger, homes[report.host], report)
                folder = self._free_folder(ledger, holds, usual, settings[report.host])
                taken[folder] = settings[report.host]
                text = _text(report)
                wanted, ours = report.files | {REPORT: sha256(text)}, ledger.written(folder)
                found = files.ResultFolder(f"{self._out}/{folder}", {*wanted, *ours})
                steps = plan.steps(wanted, ours, found.hashes)
                if absent := {wanted[name] for name in steps.write if name != REPORT} - contents.keys():
                    lacking |= absent
                    continue
                results.append(Result(report, self._out / folder))
                if (meanwhile := _joined(ours, wanted)) != ours:
                    ledger.note(folder, report, meanwhile)
                new = {name: text if name == REPORT else contents[wanted[name]] for name in steps.write}
                pending.append((report, folder, found, steps, new, meanwhile, _joined({}, wanted)))
        holds.take(taken)
        with ledger.transaction():
            for report, folder, found, steps, new, meanwhile, at_last in pending:
                found.change(steps, new, self._incoming)
                if at_last != meanwhile:
                    ledger.note(folder, report, at_last)
        return results, lacking

    def _free_folder(self, ledger: Ledger, holds: Holds, usual: str, settings: str) -> str:
        """The usual one, unless a live client with other settings has it. A client keeps the one that it got."""
        if usual in holds.own:
            return usual
        if (beside := plan.beside(usual, settings)) in holds.own:
            return beside
        if holds.others_settings(usual) - {settings}:
            self._warn(usual, beside)
            return beside
        for folder, entry in ledger.starting_with(plan.beside(usual, "")).items():
            if not holds.others_settings(folder):  # left by a client that has ended, and now out of date
                self._remove(ledger, folder, entry)
        return usual

    def _warn(self, usual: str, beside: str) -> None:
        if not self._has_warned:
            import logging  # a quick build has no other use for it

            self._has_warned = True
            logging.getLogger(__name__).warning(
                "a clwatch with other settings is running, so results that both make go to folders "
                "ending in %s, such as %s",
                beside.removeprefix(usual),
                self._out / beside,
            )

    def _prune(self, ledger: Ledger, holds: Holds, host: str, root: str, doomed: Doomed) -> list[Slot]:
        """A result that several live clients use is removed by the last to let go of it."""
        with ledger.transaction():
            found = ledger.results(host, root).items()
            unwanted = {folder: entry for folder, entry in found if doomed(entry.slot, entry.source)}
            gone = dict.fromkeys(entry.slot for folder, entry in unwanted.items() if folder in holds.own)
            for folder, entry in unwanted.items():
                if not holds.others_settings(folder):
                    self._remove(ledger, folder, entry)
                    gone[entry.slot] = None
        holds.release(set(unwanted))
        return list(gone)

    def _remove(self, ledger: Ledger, folder: str, entry: MirroredResult) -> None:
        found = files.ResultFolder(f"{self._out}/{folder}", entry.written)
        found.change(plan.steps({}, entry.written, found.hashes), {}, self._incoming)
        self._remove_if_empty(self._out / folder)
        ledger.forget(folder)

    def _in_turn(self, work: Callable[[Ledger, Holds], T]) -> T:
        if not (self._ledger and self._ledger.is_in_place):
            self._own.mkdir(parents=True, exist_ok=True)
        with locked(self._own / "lock"):
            if not (self._holds and self._holds.is_in_place):
                self.close()
                self._holds = Holds(self._own / "clients")
            self._holds.begin_turn()
            try:
                return work(self._open(), self._holds)
            except Damaged:
                return work(self._open(), self._holds)

    def _open(self) -> Ledger:
        if not (self._ledger and self._ledger.is_in_place):
            if self._ledger:
                self._ledger.close()
                self._ledger = None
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
            folder = file.parent.relative_to(self._out).as_posix()
            parts = plan.usual(folder).split("/")
            levels = [(report.host, report.host), *plan.levels(report)]
            if len(parts) == len(levels) and all(
                part in plan.choices(name, identity)
                and ledger.claim("/".join(parts[:depth]), identity, [part]) == part
                for depth, (part, (identity, name)) in enumerate(zip(parts, levels, strict=True))
            ):
                written = report.files | {REPORT: sha256(_text(report))}
                ledger.note(folder, report, _joined({}, written))

    def _remove_if_empty(self, home: Path) -> None:
        for path in (home, *itertools.takewhile(lambda parent: parent != self._out, home.parents)):
            with contextlib.suppress(OSError):
                path.rmdir()

    def _ignore_in_git(self, folder: Path) -> None:
        if not os.path.lexists(folder / ".gitignore"):
            steps = plan.Steps([], [".gitignore"], [])
            files.ResultFolder(str(folder), ()).change(steps, {".gitignore": b"*\n"}, self._incoming)


def _claim(ledger: Ledger, parent: str, identity: str, choices: Iterator[str]) -> str:
    if name := ledger.claim(parent, identity, choices):
        return name
    raise OSError(f"no folder name is free for {identity[:200]!r} in {parent or 'the mirror'}")


def _text(report: Report) -> bytes:
    return msgspec.json.format(msgspec.json.encode(report)) + b"\n"


def _joined(ours: Written, wanted: Mapping[str, str]) -> Written:
    return ours | {name: sorted({*ours.get(name, ()), blob}) for name, blob in wanted.items()}
