"""Records what a release stores, for test_released_data.py. Run it once with each release, as root:

    PYTHONPATH=tests XDG_DATA_HOME=/srv/lab/share .venv/bin/python tests/released/record.py

The keys in the archive guard nothing: they were made for it.
"""

import shutil
import subprocess
import tarfile
from pathlib import Path

from clwatch import __version__
from support.lab import Host
from support.user import BIN, EXAMPLES, User

LAB = Path("/srv/lab")
OPTIONS = ("-t", "cpu", "-t", "gfx1100", "--host", "box")
KEPT = (
    *("box/clwatchd.toml", "box/state/keys", "box/state/owners"),
    *("ada/config_home", "bob/config_home", "examples", "out", "history.json"),
)

subprocess.run([BIN / "clwatchd", "toolchain", "install"], check=True)
project = Path(shutil.copytree(EXAMPLES, LAB / "examples"))
with Host(LAB / "box", "box") as box, User(LAB / "ada") as ada, User(LAB / "bob") as bob:
    box.up()
    box.invite(ada, "ada")
    box.invite(bob, "bob", "read")
    ada.run("build", ".", *OPTIONS, "-o", LAB / "out", cwd=project)
    saxpy = project / "saxpy.cl"
    saxpy.write_text(saxpy.read_text().replace("x[i], y[i]", "sqrt(x[i]), y[i]"))
    ada.run("build", ".", *OPTIONS, "-o", LAB / "out", cwd=project)
    ada.run("check", *OPTIONS, "--save", cwd=project)
    (LAB / "history.json").write_text(ada.run("history", "--host", "box", "--json", cwd=project).stdout)
    ada.run("edit", "saxpy.cl", "-t", "gfx1100", "--host", "box", cwd=project)


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


with tarfile.open(Path(__file__).with_name(f"{__version__}.tar.xz"), "w:xz") as archive:
    for name in KEPT:
        archive.add(LAB / name, name, filter=anonymous)
