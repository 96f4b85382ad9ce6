"""Kills the daemon, its workers or a client at random points of a save, and checks the mirrors each time.

python benchmarks/soak.py [--rounds 200] [--seed 0]

As root, the host and the clients are in network namespaces of their own; otherwise they are on loopback.
"""

import argparse
import contextlib
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from support import network
from support.soak import Bed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0, help="of the first round")
    arguments = parser.parse_args()
    began, victims = time.monotonic(), Counter()
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.nullcontext() if network.why_not() else network.Network() as lab,
        Bed(Path(folder), lab, disk_mib=1024) as bed,
    ):
        bed.check()
        for seed in range(arguments.seed, arguments.seed + arguments.rounds):
            print(f"\rround {seed}", end="", file=sys.stderr, flush=True)
            victims[bed.round(seed)] += 1
        print(file=sys.stderr)
    where = "in namespaces" if lab else "on loopback"
    print(f"{arguments.rounds} rounds passed in {time.monotonic() - began:.0f} s, {where}")
    print("killed:", ", ".join(f"{victim} {count} times" for victim, count in sorted(victims.items())))
    print(f"a reader opened {bed.reader.reads} files meanwhile, and each was whole")


if __name__ == "__main__":
    main()
