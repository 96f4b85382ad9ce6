"""What to do to one result's folder, and which results to remove. Pure."""

from collections.abc import Collection, Mapping

from clwatch.mirror.sink import Doomed
from clwatch.protocol import names
from clwatch.protocol.codec import ProtocolError
from clwatch.protocol.record import Record
from clwatch.protocol.report import Slot
from clwatch.protocol.settings import Request

REPORT = "report.json"


class Steps(Record):
    aside: list[str]
    """In the way, and not as we wrote them."""
    write: list[str]
    remove: list[str]


def check_names(files: Collection[str]) -> None:
    """The daemon is not trusted: no name of its choosing may leave the result's folder, or hide another."""
    paths = [name.casefold().split("/") for name in (*files, REPORT)]
    folders = {path[0] for path in paths if len(path) > 1}
    whole = {"/".join(path) for path in paths}
    is_plain = all(len(path) <= 2 and all(map(names.is_safe, path)) for path in paths)
    if not is_plain or len(whole) < len(paths) or folders & whole:
        raise ProtocolError(f"a result has unsafe file names, among {ascii(list(files))[:200]}")


def steps(
    wanted: Mapping[str, str], ours: Mapping[str, Collection[str]], found: Mapping[str, str | None]
) -> Steps:
    """All by file name: the hash that is wanted, the hashes that we may have written, and the hash on disk."""
    write = [name for name, blob in wanted.items() if found[name] != blob]
    surplus = [name for name in ours if name not in wanted and found[name]]
    aside = [name for name in (*write, *surplus) if found[name] and found[name] not in ours.get(name, ())]
    return Steps(aside, write, [name for name in surplus if found[name] in ours[name]])


def doomed(slots: Collection[Slot], earlier: Collection[Slot], request: Request | None) -> Doomed:
    """Results go only within what was asked for. `request` is None when mirroring all that a daemon has,
    and `earlier` is what this same connection was told before."""
    current, before = set(slots), set(earlier)
    programs, targets = {slot.program for slot in slots}, {slot.target for slot in slots}
    built = {(slot.program, slot.target) for slot in slots}

    def goes(slot: Slot, source: str) -> bool:
        if slot in current:
            return False
        if request is None or slot in before:
            return True
        if not request.covers(source):
            return False
        if slot.program not in programs:
            return not request.targets or slot.target in targets
        return (slot.program, slot.target) in built and not (request.flags.defines or request.flags.options)

    return goes
