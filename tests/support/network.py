"""Machines with network and mount namespaces of their own, joined by one switch. Nothing leads outside."""

import os
import shutil
import subprocess
from pathlib import Path

_TOOLS = ("ip", "nft", "unshare", "nsenter", "mount")
_CUT = """table inet cut {
    chain input { type filter hook input priority 0; policy drop; }
    chain output { type filter hook output priority 0; policy drop; }
}
"""


def why_not():
    """The reason that namespaces cannot be had here, if there is one."""
    if absent := [tool for tool in _TOOLS if not shutil.which(tool)]:
        return f"needs {', '.join(absent)} (Debian: iproute2, nftables, util-linux)"
    if os.geteuid() or subprocess.run(["unshare", "-nm", "true"], capture_output=True).returncode:
        return "needs root, for network namespaces"
    return None


class Machine:
    """Lives as long as the process that holds its namespaces, which ends with the test's."""

    def __init__(self, address=None):
        self.address = address
        self._holder = subprocess.Popen(
            ["unshare", "--net", "--mount", "sh", "-c", "echo; exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout.readline()
        self.pid = self._holder.pid
        self.prefix = ("nsenter", f"--target={self.pid}", "--net", "--mount")
        self.run("ip", "link", "set", "lo", "up")

    def run(self, *words, script=None):
        subprocess.run([*self.prefix, *map(str, words)], input=script, text=True, check=True)

    def sees(self, path):
        """The way from outside to what `path` is on this machine."""
        return Path(f"/proc/{self.pid}/root{path}")

    def small_disk(self, folder, mib):
        folder.mkdir(parents=True, exist_ok=True)
        self.run("mount", "-t", "tmpfs", "-o", f"size={mib}m", "tmpfs", folder)

    def cut_off(self):
        """Packets vanish without an answer, in both directions."""
        self.run("nft", "-f", "-", script=_CUT)

    def reconnect(self):
        self.run("nft", "delete", "table", "inet", "cut")

    def close(self):
        self._holder.communicate()


class Network:
    def __init__(self):
        self._switch = Machine()
        self._switch.run("ip", "link", "add", "switch", "up", "type", "bridge")
        self._machines = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for machine in (*self._machines, self._switch):
            machine.close()

    def machine(self):
        number = len(self._machines) + 1
        self._machines.append(machine := Machine(f"192.0.2.{number}"))
        cable = f"link add port{number} up master switch type veth peer name eth0 netns {machine.pid}"
        self._switch.run("ip", *cable.split())
        machine.run(
            "ip", "-batch", "-", script=f"address add {machine.address}/24 dev eth0\nlink set eth0 up\n"
        )
        return machine
