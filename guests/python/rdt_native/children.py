"""Leaving no process behind, whatever the user's code has started."""

import ctypes
import os
import select
import signal
import socket
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36
# For the fork server's exit handlers.
_GRACE_MS = 2000


def adopt_orphans() -> None:
    """Makes this process the parent of each descendant whose own parent ends."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def listed() -> set[int]:
    found: set[int] = set()
    for thread in Path("/proc/self/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):
            found.update(map(int, (thread / "children").read_text().split()))
    return found


def kill_all(spared: Container[int] = ()) -> None:
    """Kills and reaps this process's children, and then those that they leave to it."""
    while children := [child for child in listed() if child not in spared]:
        for child in children:
            with suppress(ProcessLookupError):
                os.kill(child, signal.SIGKILL)
        for child in children:
            with suppress(ChildProcessError):
                os.waitpid(child, 0)


def reap_one() -> tuple[int, int] | None:
    """Gives the id and the status of a child that has ended, if any has."""
    try:
        pid, status = os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return None
    return (pid, status) if pid else None


def describe(status: int) -> str:
    if not os.WIFSIGNALED(status):
        return f"exited with status {os.WEXITSTATUS(status)}"
    names = {member.value: member.name for member in signal.Signals}
    return f"was killed by {names.get(os.WTERMSIG(status), f'signal {os.WTERMSIG(status)}')}"


def signal_pipe() -> tuple[int, int]:
    """A pipe that gets a byte whenever a child ends."""
    reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    return reader, writer


def fork_under_keeper(control: socket.socket, script: str) -> None:
    """Returns in a child. The parent runs none of the user's code, and so can end all of it when the host has gone."""
    adopt_orphans()
    child = os.fork()
    if child == 0:
        adopt_orphans()
        return
    try:
        # A launcher ends a job by signalling all its processes. It is for the coordinator to end them in order.
        for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
            signal.signal(number, signal.SIG_IGN)
        _keep(child, control, script)
    finally:
        kill_all()
        os._exit(0)


def _keep(child: int, control: socket.socket, script: str) -> None:
    endings, _ = signal_pipe()
    events = select.poll()
    events.register(endings, select.POLLIN)
    events.register(control, select.POLLRDHUP)
    timeout = None
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        ready = dict(events.poll(timeout))
        if not ready:
            return
        if endings in ready:
            os.read(endings, 4096)
        if control.fileno() in ready:
            events.unregister(control)
            timeout = _GRACE_MS
    with suppress(OSError):
        control.send(f"failed Python {describe(ended[1])} in the top-level code of {script}".encode(errors="replace"))
