"""Captures programs that others wrote, and counts the kernels that were seen, replayed and matching.

python benchmarks/capture.py [--keep DIR] [CASE ...]

pyFAI is downloaded when first needed. The others come from: apt-get install ffmpeg libclblast1 darktable hashcat
"""

import argparse
import json
import os
import re
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import corpus
import numpy as np

HOSTS = Path(__file__).resolve().with_name("hosts")
CLWATCH = Path(sys.executable).with_name("clwatch")
FFMPEG = ["ffmpeg", "-v", "error", "-y"]
PICTURE = ["-f", "lavfi", "-i", "testsrc2=size=640x360"]
FILTERS = (
    "avgblur_opencl=3",
    "unsharp_opencl",
    "convolution_opencl",
    "sobel_opencl",
    "erosion_opencl",
    "transpose_opencl",
    "pad_opencl=400:700",
    "nlmeans_opencl=r=5",
)


def pyopencl(folder):
    return [sys.executable, HOSTS / "arrays.py"]


def pyfai(folder):
    python = corpus.CACHE / "pyfai/bin/python"
    if not python.with_name("pyFAI-integrate").exists():
        subprocess.run([sys.executable, "-m", "venv", corpus.CACHE / "pyfai"], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", "pyFAI", "pyopencl"], check=True)
    return [python, HOSTS / "integrate.py"]


def ffmpeg(folder):
    chain = ",".join(("format=yuv420p,hwupload", *FILTERS, "hwdownload,format=yuv420p"))
    device = ["-init_hw_device", "opencl=cl", "-filter_hw_device", "cl"]
    return [*FFMPEG, *device, *PICTURE, "-vf", chain, "-frames:v", "3", "-f", "null", "-"]


def clblast(folder):
    return [sys.executable, HOSTS / "gemm.py"]


def darktable(folder):
    """It disables a CPU device when it first sees one, so a first run makes the entry that is then enabled."""
    (folder / "in.dng").write_bytes(raw_photo(640, 480))
    core = ["--core", "--configdir", "settings", "--conf", "opencl_disable_drivers_blacklist=TRUE"]
    command = ["darktable-cli", "in.dng", "out.jpg", "--width", "320", *core]
    subprocess.run([CLWATCH, "capture", "--", *command], cwd=folder, check=True, capture_output=True)
    settings = folder / "settings/darktablerc"
    entry = r"(?m)^(cldevice_v4_\w+=(?:\d+ ){7})1 \S+"  # the flag, and a score that spares its own benchmark
    settings.write_text(re.sub(entry, r"\g<1>0 1.0", settings.read_text()))
    return command


def raw_photo(width, height):
    """A DNG file of noise on a gradient, so that darktable runs the steps that a camera's file takes."""
    noise = np.random.default_rng(1).integers(0, 2000, (height, width))
    pixels = (noise + np.linspace(0, 60000, width)).astype("<u2").tobytes()
    byte, text, number, fraction = (1, "u1"), (2, "u1"), (4, "<u4"), (10, "<i4")
    short, name = (3, "<u2"), list(b"Test camera\0")
    tags = {
        **{tag: (number, [one]) for tag, one in ((254, 0), (256, width), (257, height), (273, 8))},
        **{tag: (number, [one]) for tag, one in ((278, height), (279, len(pixels)))},
        **{tag: (short, [one]) for tag, one in ((258, 16), (259, 1), (262, 32803), (277, 1), (50778, 21))},
        **dict.fromkeys((271, 272, 50708), (text, name)),
        33421: (short, [2, 2]),
        33422: (byte, [0, 1, 1, 2]),  # the Bayer pattern
        50706: (byte, [1, 4, 0, 0]),
        50721: (fraction, [(one, 1) for one in (1, 0, 0, 0, 1, 0, 0, 0, 1)]),
        50728: ((5, "<u4"), [(1, 2), (1, 1), (2, 3)]),  # the white balance
    }
    table = b""
    for tag, ((kind, element), values) in sorted(tags.items()):
        content = np.array(values, element).tobytes()
        if len(content) > 4:
            content, pixels = struct.pack("<I", 8 + len(pixels)), pixels + content
        table += struct.pack("<HHI4s", tag, kind, len(values), content)
    return (
        b"II*\0"
        + struct.pack("<I", 8 + len(pixels))
        + pixels
        + struct.pack("<H", len(tags))
        + table
        + bytes(4)
    )


def hashcat(folder):
    return ["hashcat", "-b", "-m", "0", "-D", "1,2", "--force", "--quiet"]


def measure(case, folder):
    folder.mkdir(parents=True, exist_ok=True)
    private = {f"XDG_{name}": str(folder / name.lower()) for name in ("STATE_HOME", "CONFIG_HOME")}
    with tempfile.TemporaryDirectory() as runtime, (folder / "log").open("w") as log:
        options = {"cwd": folder, "env": os.environ | private | {"XDG_RUNTIME_DIR": runtime}, "stderr": log}
        command, began = case(folder), time.perf_counter()
        try:
            done = subprocess.run(
                [CLWATCH, "capture", "--json", "--", *command], stdout=subprocess.PIPE, check=False, **options
            )
        finally:
            subprocess.run([CLWATCH, "stop"], stdout=log, check=False, **options)
    if not done.stdout:
        sys.exit((folder / "log").read_text())
    capture, seconds = json.loads(done.stdout), time.perf_counter() - began
    states = [{launch["replay"] for launch in kernel["kept"]} for kernel in capture["kernels"]]
    replayed = [own for own in states if own and not own & {"failed", "unchecked"}]
    print(
        f"{case.__name__}: {len(states)} kernels seen, {len(replayed)} replayed, "
        f"{replayed.count({'matches'})} matching; {capture['data_bytes'] / 2**20:.0f} MiB, {seconds:.0f} s, "
        f"exit code {capture['exit_code']}"
    )
    for kernel in capture["kernels"]:
        for reason in kernel["left_out"]:
            print(f"  {kernel['name']}: {reason}")
        for launch in (launch for launch in kernel["kept"] if launch["replay"] != "matches"):
            print(f"  {kernel['name']}, {launch['name']}: {launch['replay']}, {launch['detail']}")
    for note in capture["notes"]:
        print(f"  {note}")


def main():
    cases = {case.__name__: case for case in (pyopencl, pyfai, ffmpeg, clblast, darktable, hashcat)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"{', '.join(cases)} (default: all)")
    parser.add_argument("--keep", metavar="DIR", type=Path, help="leave the projects and logs there")
    arguments = parser.parse_args()
    for name in (name for name in arguments.cases if name not in cases):
        parser.error(f"there is no case {name!r}")
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.cases or cases:
            measure(cases[name], (arguments.keep or Path(folder)).resolve() / name)


if __name__ == "__main__":
    main()
