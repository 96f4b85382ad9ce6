"""One project on one host, followed by `clwatch mirror` and by `clwatch watch`, for faults to be done to."""

import contextlib
import json
import os
import random
import threading
import time
from types import SimpleNamespace

import psutil

import clwatch
from clwatch.client import Client
from clwatch.protocol.record import sha256
from clwatch.tally import Tally
from support.lab import CONFIG, Host, acting_as, tree
from support.user import User, kernel, until, write

VICTIMS = ("daemon", "worker", "mirror", "watch")
_PROGRAMS = ("a.cl", "b.cl", "deep/c.cl", "deep/d.cl")


class Reader(threading.Thread):
    """Reads the mirrors all the time, as an editor might, and notes each file that is not a whole one."""

    def __init__(self, outs, is_whole):
        super().__init__(daemon=True)
        self._outs, self._is_whole = outs, is_whole
        self.known, self.stopping = set(), threading.Event()
        self.halves, self.reads = [], 0
        self.start()

    def run(self):
        while not self.stopping.wait(0.02):
            for folder, _, names in (step for out in self._outs for step in os.walk(out / "box")):
                for name in (name for name in names if ".edited-" not in name):
                    with contextlib.suppress(FileNotFoundError), open(f"{folder}/{name}", "rb") as file:
                        self._look(file.name, file.read())

    def _look(self, path, content):
        self.reads += 1
        if path.endswith("report.json"):
            try:
                self.known.update(json.loads(content)["files"].values())
            except ValueError:
                self.halves.append((path, None))
        elif (blob := sha256(content)) not in self.known:
            self.known.add(blob) if self._is_whole(blob) else self.halves.append((path, blob))

    def check(self):
        assert self.is_alive()
        assert not [path for path, blob in self.halves if blob not in self.known]


class Bed(contextlib.ExitStack):
    """With a `network`, the host and the person each have a machine, and small disks for store and mirrors."""

    def __init__(self, folder, network=None, disk_mib=48):
        super().__init__()
        self._folder, self._value, self.network = folder, 0, network
        self.box, self.laptop = (network.machine(), network.machine()) if network else (None, None)
        self.root = write(folder / "blas", CONFIG | {"value.h": "#define VALUE 1\n"})
        for name in _PROGRAMS[::2]:
            self.save(name)
        self.host = self.enter_context(Host(folder / "box", "box", {"blas": self.root}, self.box))
        self.person = self.enter_context(User(folder / "ada"))
        self._judge = self.enter_context(User(folder / "judge"))
        self.host.invite(self.person, "ada")
        self.state, self.disk = self.host.state / "owners", folder / "disk"
        if network:
            self.box.small_disk(self.state, disk_mib)
            self.laptop.small_disk(self.disk, disk_mib)
            self.state, self.disk = self.box.sees(self.state), self.laptop.sees(self.disk)
        self.outs = {kind: self.disk / kind for kind in ("mirror", "watch")}
        self.host.up()
        self.clients = {}
        for kind in self.outs:
            self.start(kind)
        self.reader = Reader(self.outs.values(), self._is_stored)
        self.callback(self.reader.stopping.set)

    def start(self, kind):
        words = ("mirror", "box") if kind == "mirror" else ("watch", self.root, "--host", "box")
        prefix = self.laptop.prefix if self.laptop else ()
        self.clients[kind] = self.person.start(*words, "-o", self._folder / "disk" / kind, prefix=prefix)

    def save(self, name="a.cl", tail=""):
        self._value += 1
        head = f'#include "{"../" * name.count("/")}value.h"\n'
        write(self.root, {name: kernel(f"k{self._value % 2}", f"VALUE + {self._value}", head) + tail})

    def edit(self, chance):
        name, kind = chance.choice(_PROGRAMS), chance.choice(("save", "save", "header", "break", "delete"))
        if kind == "header":
            write(self.root, {"value.h": f"#define VALUE {chance.randrange(1 << 20)}\n"})
        elif kind == "delete" and name != _PROGRAMS[0]:
            (self.root / name).unlink(missing_ok=True)
        else:
            self.save(name, "oops" if kind == "break" else "")

    def round(self, seed, victim=None):
        """Saves, kills something while that is on its way, starts it again, and checks. Returns the victim."""
        chance = random.Random(seed)
        victim = victim or chance.choice(VICTIMS)
        workers = self.host.children()
        for _ in range(chance.randint(1, 3)):
            self.edit(chance)
        if chance.random() < 0.5:
            time.sleep(chance.uniform(0, 0.15))
        else:
            self._await_writing(self.outs.get(victim) or self.outs["watch"], chance.uniform(0, 0.0005))
        if victim == "worker":
            for worker in self.host.children():
                with contextlib.suppress(psutil.NoSuchProcess):
                    worker.kill()
        else:
            process = self.clients.get(victim) or self.host.daemon
            process.kill()
            process.wait()
        if chance.random() < 0.5:
            self.edit(chance)
        if victim == "daemon":
            until(lambda: not any(map(_lives, workers)), "the killed daemon's workers to end")
            self.host.up()
        elif victim in self.clients:
            self.start(victim)
        self.check()
        return victim

    def check(self):
        """Waits until both mirrors hold what a fresh build gives, and one the daemon's whole state."""
        with acting_as(self._judge):
            fresh = {result.report.program: _compiled(result.report) for result in clwatch.build(self.root)}
        differing = []

        def agree():
            time.sleep(0.02)  # a look takes longer than a build
            differing[:] = [
                (kind, found) for kind, out in self.outs.items() if (found := _held(out)) != fresh
            ]
            return not differing and self._equals_daemon()

        try:
            until(agree, "the mirrors to equal a fresh build")
        except AssertionError as error:
            logs = (process.output[-1500:] for process in (self.host.daemon, *self.clients.values()))
            raise AssertionError("\n".join((f"{differing} is not {fresh}", *logs))) from error
        self.reader.check()

    def _equals_daemon(self):
        tally = Tally()
        with acting_as(self.host), Client(None, once=True) as client:
            client.subscribe(["local"])
            for event in client.events():
                tally.add(event)
        published = {result.report.program: result.report.files for result in tally.outcome()}
        return published == {
            report["program"]: report["files"] for report in _reports(self.outs["mirror"]).values()
        }

    def _is_stored(self, blob):
        return any((owner / "blobs" / blob).exists() for owner in self.state.iterdir())

    def _await_writing(self, out, delay):
        """The mirror's ledger changes just before its files do, and chance alone would rarely hit that."""
        ledger, deadline = out / ".clwatch/ledger.sqlite", time.monotonic() + 0.3
        before = ledger.stat().st_mtime_ns
        while ledger.stat().st_mtime_ns == before and time.monotonic() < deadline:
            time.sleep(0.0001)
        time.sleep(delay)


def _lives(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _compiled(report):
    """What does not depend on earlier builds, as diffs and stale listings do."""
    files = {name: blob for name, blob in report.files.items() if name not in report.stale}
    return (
        report.status,
        report.source_sha256,
        {name: files[name] for name in files if not name.endswith(".diff")},
    )


def _reports(out):
    return {file.parent: json.loads(file.read_bytes()) for file in out.rglob("report.json")}


def _held(out):
    """None unless the files are exactly those that the reports name."""
    reports, named = _reports(out), {}
    for folder, report in reports.items():
        named |= {(folder / name).relative_to(out).as_posix(): blob for name, blob in report["files"].items()}
    if named != {name: blob for name, blob in tree(out).items() if not name.endswith("/report.json")}:
        return None
    if any(
        folder != out / "box/blas" / report["program"] / report["target"]
        for folder, report in reports.items()
    ):
        return None
    return {report["program"]: _compiled(SimpleNamespace(**report)) for report in reports.values()}
