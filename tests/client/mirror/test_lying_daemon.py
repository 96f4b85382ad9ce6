"""The real command against a daemon of the test's own, which sends what it likes."""

import contextlib
import threading

import pytest
import zmq
from zmq.utils import z85

from clwatch.protocol import codec
from clwatch.protocol import messages as m
from clwatch.protocol.record import sha256
from clwatch.protocol.report import Diagnostic, Kernel
from clwatch.protocol.snapshot import Problem
from clwatch.protocol.version import PROTOCOL
from support import wire
from support.user import assert_whole, kernel, write

NASTY = "\x1b]0;title\x07\x1b[2J\r\x9b1m\u202e"
WELCOME = m.Welcome(NASTY, NASTY, "epoch", "submit")


@contextlib.contextmanager
def daemon(user, *said):
    """Answers Hello with messages or raw frames. Gives a list of all that the client sends."""
    heard, done = [], threading.Event()
    with zmq.Context() as context, context.socket(zmq.ROUTER) as router:
        public, router.curve_secretkey = zmq.curve_keypair()
        router.curve_server, router.linger = True, 0
        port = router.bind_to_random_port("tcp://127.0.0.1")
        invite = {"host": "liar", "address": f"tcp://127.0.0.1:{port}", "name": "ada", "role": "submit"}
        invite |= {"server_key": z85.decode(public).hex(), "secret_key": "1" * 64}
        write(
            user.home,
            {"config_home/clwatch/hosts/liar.toml": "".join(f'{k} = "{v}"\n' for k, v in invite.items())},
        )

        def serve():
            while (has_come := router.poll(20)) or not done.is_set():
                if has_come:
                    peer, frame = router.recv_multipart()
                    heard.append(codec.decode_from_client(frame))
                    for one in said if isinstance(heard[-1], m.Hello) else ():
                        router.send_multipart([peer, one if isinstance(one, bytes) else codec.encode(one)])

        (thread := threading.Thread(target=serve)).start()
        try:
            yield heard
        finally:
            done.set()
            thread.join()


def publishing(report, *problems):
    state = m.ProjectState("/r", NASTY, 1, 1, 1, True, NASTY, problems)
    return WELCOME, m.Served(("/r",)), m.Update(1, state, (report,), (report.slot,), (b"x",))


def assert_harmless(done):
    assert all(character.isprintable() or character == "\n" for character in done.stdout + done.stderr)


@pytest.mark.parametrize("flags", [(), ("--json",)])
def test_names_stay_inside_and_control_characters_off_the_terminal(newcomer, tmp_path, flags):
    report = wire.report(
        {"build.log": b"x"},
        f"../../../{NASTY}",
        host="../..",
        project="..",
        target="/etc",
        variant={"../A": NASTY},
        kernels={NASTY: Kernel(skipped={NASTY: NASTY})},
        diagnostics=(Diagnostic(NASTY, 1, 1, "warning", NASTY),),
        missing={"il": NASTY},
    )
    with daemon(newcomer, *publishing(report, Problem(NASTY))):
        done = newcomer.run("mirror", "liar", "--once", "-o", tmp_path / "1/2/3/4/out", *flags, code=2)
    assert "title" in done.stdout
    assert_harmless(done)
    (found,) = tmp_path.rglob("report.json")
    assert found.resolve().is_relative_to(tmp_path / "1/2/3/4/out/liar")
    assert str(found).isprintable()
    assert_whole(found.parent)


@pytest.mark.parametrize(
    ("said", "message"),
    [
        (publishing(wire.report({f"../../../../../{NASTY}": b"x"})), "liar: a result has unsafe file names"),
        ([m.Refused(Problem(f"go away{NASTY}", 3))], "liar: go away"),
        ([bytes([PROTOCOL + 1, 0, 0xC0])], f"liar: the other end speaks protocol version {PROTOCOL + 1}"),
        ([WELCOME, b"\x01\x00\xc1"], "liar: a malformed message came"),
    ],
    ids=["unsafe name", "refusal", "version", "malformed"],
)
def test_what_cannot_be_used_ends_with_its_reason(newcomer, tmp_path, said, message):
    with daemon(newcomer, *said):
        done = newcomer.run("mirror", "liar", "-o", tmp_path / "out", code=3)
    assert message in done.stderr
    assert_harmless(done)
    assert not (tmp_path / "out").exists()


def test_a_daemon_gets_nothing_but_sources_whatever_it_asks_for(newcomer, tmp_path):
    source = kernel(head='#include "../secret.h"\n#include "link.h"\n#include "own.h"\n').encode()
    sent = {"blas/a.cl": source, "blas/own.h": b"// own"}
    kept = {
        "secret.h": b"// secret",
        "blas/notes.txt": b"notes",
        "blas/.env": b"token",
        "blas/main.c": b"int x;",
    }
    write(tmp_path, sent | kept)
    (tmp_path / "blas/link.h").symlink_to("../secret.h")
    want = m.Want(tuple(map(sha256, (sent | kept).values())))
    state = m.ProjectState(str(tmp_path / "blas"), "blas", 1, 0, 0, True)
    with daemon(newcomer, WELCOME, want, m.Update(1, state)) as heard:
        newcomer.run("build", tmp_path / "blas", "--host", "liar", "-o", tmp_path / "out", code=None)
    (submit,), (pieces,) = ([one for one in heard if isinstance(one, kind)] for kind in (m.Submit, m.Pieces))
    assert submit.snapshot.blobs().isdisjoint(map(sha256, kept.values()))
    assert {piece.data for piece in pieces.pieces} == set(sent.values())
