"""What ZeroMQ and systemd do at their edges."""

import asyncio
import signal

import pytest
import zmq

from clwatch.protocol import messages as m
from clwatchd.net.keys import Keys
from clwatchd.net.server import Server
from support import wire
from support.lab import Host, Wire
from support.user import DEADLINE


def test_neither_end_has_zeromq_send_heartbeats_or_reconnect(guest, tmp_path):
    """With a full receive queue, either makes libzmq 4.3.5 abort the process when its timer next fires."""

    async def daemons_interval():
        server = Server(wire.toy_daemon(tmp_path), Keys(tmp_path))
        try:
            return server._router().heartbeat_ivl
        finally:
            await server.close()

    assert asyncio.run(daemons_interval()) == 0
    with Wire(guest(), "box") as line:
        socket = line.link.sockets[0]
        assert socket.get(zmq.HEARTBEAT_IVL) == 0
        assert socket.get(zmq.RECONNECT_IVL) > 7 * 24 * 3600 * 1000


def test_a_reload_moves_the_socket_within_one_port_and_a_bad_address_keeps_clients(newcomer, tmp_path):
    with Host(tmp_path / "box", "box") as host:
        host.up()
        host.invite(newcomer, "ada")
        first, port = host.config.read_text(), host.address.rpartition(":")[2]

        def reload(interface):
            host.config.write_text(first.replace("127.0.0.1", interface))
            host.daemon.send_signal(signal.SIGHUP)

        with Wire(newcomer, "box") as line:
            reload("absent0")
            host.daemon.says("keeping the old configuration")
            line.ask(m.AskStatus(), m.Status)
        reload("lo")  # which, like 0.0.0.0, cannot be bound beside the old address
        host.daemon.says("reloaded")
        newcomer.run("status", "--host", "box")
        assert f"tcp://lo:{port}" not in host.admin("invite", "bob", "--role", "read").stdout


def test_a_supervisor_that_does_not_listen_does_not_end_the_daemon(newcomer, tmp_path):
    pytest.importorskip("systemd.daemon", reason="needs clwatch's `systemd` extra")
    newcomer.own["NOTIFY_SOCKET"] = str(tmp_path / "gone")
    daemon = newcomer.serve()
    newcomer.run("stop")
    assert daemon.wait(DEADLINE) == 0
