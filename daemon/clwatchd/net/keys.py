"""The daemon's own key, and the people whom it lets in. One file for each, so a bad one harms no other."""

import contextlib
import ipaddress
import logging
import os
import platform
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import msgspec
import zmq
from zmq.utils import z85

from clwatch.protocol.errors import UsageError, check_format, suggest
from clwatch.protocol.invite import Invite, Key, Role, check_name
from clwatch.protocol.record import Record
from clwatch.system.atomic import write_private
from clwatchd.config import ADDRESS, DaemonConfig
from clwatchd.store import owners

log = logging.getLogger(__name__)

T = TypeVar("T")
_FORMAT = 1


class ServerKey(Record):
    format: int
    public_key: Key
    secret_key: Key


class Person(Record):
    format: int
    name: str
    role: Role
    public_key: Key
    projects: tuple[str, ...] | None
    """Those that may be mirrored. None is all."""
    owner: str
    """Whose sources, results and history these are. A second invite keeps it; revoking ends it."""


class Keys:
    def __init__(self, state: Path) -> None:
        self._state, self._folder = state, state / "keys"
        self._people: dict[str, Person] = {}  # by file
        self._stamps: dict[str, tuple[int, int]] = {}

    def server(self) -> ServerKey:
        file = self._folder / "server.json"
        with self._as_owner():
            if not file.exists():
                # The daemon's first start and the first invite may come together, and must agree.
                write_private(file, msgspec.json.encode(ServerKey(_FORMAT, *_new_pair())), replace=False)
            return _read(file, ServerKey)

    def invite(self, config: DaemonConfig, name: str, role: Role, projects: tuple[str, ...]) -> Invite:
        """A second invite for one name replaces the first. The secret half is not kept here."""
        if not config.listen:
            raise UsageError("the configuration has no `listen`, so nobody could connect; add one")
        for project in set(projects) - config.projects.keys():
            raise UsageError(
                f"the configuration has no project {project!r}{suggest(project, config.projects)}"
            )
        public, secret = _new_pair()
        server = self.server()
        with self._as_owner():
            # A file that cannot be read is not replaced, for only it says which history is this person's.
            file = self._file(name)
            owner = _read(file, Person).owner if file.exists() else owners.newcomer(name)
            person = Person(_FORMAT, name, role, public, projects or None, owner)
            write_private(file, msgspec.json.encode(person))
        return Invite(
            config.name, config.address or _reachable(config.listen), server.public_key, name, role, secret
        )

    def revoke(self, name: str) -> Path | None:
        """Gives the folder of what they stored, which no invite reaches any more."""
        file, owner = self._file(name), None
        with contextlib.suppress(UsageError):
            owner = _read(file, Person).owner
        try:
            file.unlink()
        except FileNotFoundError:
            known = [other.stem for other in self._folder.glob("people/*.json")]
            raise UsageError(f"nobody called {name!r} is invited{suggest(name, known)}") from None
        except OSError as error:
            raise UsageError(f"cannot remove {file}: {error.strerror}") from None
        return left if owner and (left := owners.folder(self._state, owner)).exists() else None

    def refresh(self) -> None:
        """A file that is gone revokes. So does one that has changed and cannot be read: its key may be another."""
        stamps = {}
        for file in self._folder.glob("people/*.json"):
            with contextlib.suppress(OSError):
                stamps[file.name] = ((info := file.stat()).st_ino, info.st_ctime_ns)
                if stamps[file.name] != self._stamps.get(file.name):
                    self._people.pop(file.name, None)
                    try:
                        self._people[file.name] = _read(file, Person)
                    except UsageError as error:
                        log.error("%s", error)
        self._stamps = stamps
        self._people = {file: person for file, person in self._people.items() if file in stamps}

    def person(self, public_key: str) -> Person | None:
        """Asked for each message, so that revoking takes effect before the next."""
        for file, person in self._people.items():
            if person.public_key == public_key:
                try:
                    info = os.stat(f"{self._folder}/people/{file}")
                except OSError:
                    return None
                if (info.st_ino, info.st_ctime_ns) == self._stamps[file]:
                    return person
                self.refresh()
                return self.person(public_key)
        return None

    def owners(self) -> set[str]:
        self.refresh()
        return {person.owner for person in self._people.values()}

    def _file(self, name: str) -> Path:
        return self._folder / "people" / f"{check_name(name, 'a person')}.json"

    @contextlib.contextmanager
    def _as_owner(self) -> Iterator[None]:
        """Root's `sudo clwatchd invite` must leave files that the service's user can read."""
        owner = self._state.stat() if os.geteuid() == 0 and self._state.exists() else None
        if owner:
            os.setegid(owner.st_gid)
            os.seteuid(owner.st_uid)
        try:
            yield
        finally:
            if owner:
                os.seteuid(0)
                os.setegid(os.getgid())


def _read(file: Path, kind: type[T]) -> T:
    try:
        check_format(data := msgspec.json.decode(file.read_bytes()), _FORMAT, file)
        return msgspec.convert(data, kind)
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot read the key in {file}: {error}") from None


def _new_pair() -> tuple[str, str]:
    public, secret = zmq.curve_keypair()
    return z85.decode(public).hex(), z85.decode(secret).hex()


def _reachable(listen: str) -> str:
    parts = ADDRESS.fullmatch(listen)
    assert parts
    with contextlib.suppress(ValueError):  # ZeroMQ takes any other word for the name of an interface
        if not ipaddress.ip_address(parts["host"].strip("[]")).is_unspecified:
            return listen
    return f"tcp://{platform.node()}:{parts['port']}"
