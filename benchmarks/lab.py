"""One daemon under a lab's load: many clients, many files, many saves, and a client that comes late.

python benchmarks/lab.py [clients] [files] [saves] [late]

Every client is a real `clwatch` process, connected over TCP with CURVE on loopback. The target is gfx1100.
"""

import argparse
import contextlib
import itertools
import json
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from clwatch.protocol.record import sha256
from support.lab import CONFIG, TARGET, Host, stopped
from support.user import DEADLINE, User, finished, kernel, until, write

MIB = 1 << 20
_values = itertools.count(2)


@contextlib.contextmanager
def lab(folder, **served):
    with Host(folder / "box", "box", served) as host, User(folder / "ada") as person:
        host.up().invite(person, "ada")
        yield host, person


def result(out, root):
    return out / "box" / root.name / "a.cl" / TARGET


def save(root, folder):
    """Seconds from a new edit to its final report in `folder`."""
    source, file = kernel(value=next(_values)).encode(), folder / "report.json"
    wanted, seen, began = sha256(source), file.stat().st_ino, time.perf_counter()
    (root / "a.cl").write_bytes(source)
    while time.perf_counter() - began < DEADLINE:
        if (inode := file.stat().st_ino) != seen or time.perf_counter() - began > 0.5:
            seen, report = inode, json.loads(file.read_bytes())
            if report["source_sha256"] == wanted and report["status"] == "ok":
                return time.perf_counter() - began
        time.sleep(0.0005)
    raise TimeoutError(f"no result came in {folder}")


def clients(folder, count=50, saves=20):
    root = write(folder / "blas", CONFIG | {"a.cl": kernel()})
    with lab(folder, blas=root) as (_, person):
        outs = [folder / f"out{number}" for number in range(count)]
        processes = [person.start("mirror", "box", "-o", out) for out in outs]

        def spread(among):
            write(root, {"a.cl": kernel(value=next(_values))})
            time.sleep(0.6)  # looking now would take a core from the clients
            for out in among:
                finished(result(out, root), root / "a.cl")
            times = [(result(out, root) / "report.json").stat().st_ctime_ns / 1e6 for out in among]
            return max(times) - min(times)

        def measure(label, among):
            spreads = [spread(among) for _ in range(saves)]
            print(
                f"{label}: first to last {statistics.median(spreads):.0f} ms, at worst {max(spreads):.0f} (goal 250)"
            )

        spread(outs)
        measure(f"{count} clients", outs)
        with stopped(processes[0]):
            measure(f"{count} clients, one of them stalled", outs[1:])
        finished(result(outs[0], root), root / "a.cl")


def files(folder, saves=100):
    """Every file is one that some program includes, so each is watched, hashed and known to the daemon."""

    def project(name, programs, headers):
        made = CONFIG | {"a.cl": kernel()}
        for program in range(programs):
            made |= {f"{program}/{header}.h": f"#define H{header} {program}\n" for header in range(headers)}
            made[f"{program}/k.cl"] = kernel(
                head="".join(f'#include "{header}.h"\n' for header in range(headers))
            )
        return write(folder / name, made)

    roots = {10: project("few", 1, 7), 10_000: project("many", 100, 99)}
    with lab(folder) as (_, person):
        for root in roots.values():
            person.start("watch", root, "--host", "box", "-o", folder / "out").says(" built")
        times = {count: [] for count in roots}
        for _, (count, root) in itertools.product(range(saves), roots.items()):
            time.sleep(0.03)
            times[count].append(save(root, result(folder / "out", root)) * 1000)
    few, many = map(statistics.median, times.values())
    print(f"a save among 10 files {few:.1f} ms, among 10,000 {many:.1f} ms: {many / few:.2f}x (goal 1.2)")


def saves(folder, count=2000):
    """The history keeps 1,000 builds of a result, so the store grows until then."""

    def mib(*folders):
        total = 0
        for path in (path for one in folders for path in one.rglob("*")):
            with contextlib.suppress(FileNotFoundError):
                total += path.lstat().st_size
        return total / MIB

    root, out = write(folder / "blas", CONFIG | {"a.cl": kernel()}), folder / "out"
    with lab(folder) as (host, person):
        watch = person.start("watch", root, "--host", "box", "-o", out)
        watch.says(" built")
        print(
            "saves   ms  MiB of daemon workers client   files of daemon workers client   MiB of store scratch mirror"
        )
        for done in range(count // 8, count + 1, count // 8):
            median = statistics.median(save(root, result(out, root)) for _ in range(count // 8)) * 1000
            groups = ([psutil.Process(host.daemon.pid)], host.children(), [psutil.Process(watch.pid)])
            memory = (sum(one.memory_info().rss for one in group) / MIB for group in groups)
            opened = (sum(one.num_fds() for one in group) for group in groups)
            print(
                "{:5} {:4.0f} {:14.1f} {:7.1f} {:6.1f} {:17} {:7} {:6} {:14.1f} {:7.1f} {:6.1f}".format(
                    done, median, *memory, *opened, mib(host.state), mib(host.temporary), mib(out)
                ),
                flush=True,
            )


def late(folder, programs=400, kernels=20):
    sources = {
        f"{program}.cl": "".join(
            kernel(f"k{number}", program * kernels + number) for number in range(kernels)
        )
        for program in range(programs)
    }
    root = write(folder / "blas", CONFIG | sources)
    with lab(folder, blas=root) as (host, person):
        until(lambda: time.sleep(1) or host.daemon.output.count(": ok") == programs, "the first build")

        def seconds(work):
            began = time.perf_counter()
            work()
            return time.perf_counter() - began

        cold, again = (
            seconds(lambda: person.run("mirror", "box", "--once", "-o", folder / "out")) for _ in range(2)
        )
        copying = seconds(lambda: shutil.copytree(folder / "out", folder / "copy"))
    count = sum(path.is_file() for path in (folder / "out/box").rglob("*"))
    print(f"a late client mirrors {count} files in {cold:.2f} s (copying them takes {copying:.2f} s)")
    print(f"and finds them up to date in {again:.2f} s")


def main():
    cases = {case.__name__: case for case in (clients, files, saves, late)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"{', '.join(cases)} (default: all)")
    chosen = parser.parse_args().cases or cases
    for name in (name for name in chosen if name not in cases):
        parser.error(f"there is no case {name!r}")
    for name in chosen:
        with tempfile.TemporaryDirectory() as folder:
            cases[name](Path(folder))


if __name__ == "__main__":
    main()
