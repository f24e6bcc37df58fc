"""Forks a process for each actor, and tells its worker how that has ended.

A request has the actor's settings and four descriptors: its status socket, its own socket, and its two outputs. The
worker ends the actor by closing the first, as it also does by dying.
"""

import atexit
import ctypes
import gc
import json
import os
import select
import signal
import socket
import warnings
from contextlib import suppress
from typing import NoReturn

from rdt import _sites

from . import actor, children

_OMP_PAUSE_HARD = 2
_MOST_FRAMES = 10
_SDK = __file__.rpartition("rdt_native/")[0]


class ForkServer:
    def __init__(self, control: socket.socket) -> None:
        self.control = control
        self.statuses: dict[int, socket.socket] = {}
        # Where each actor's `faulthandler` writes.
        self.crash_logs: dict[int, int] = {}
        # By the descriptors of the status sockets that are still watched.
        self.pids: dict[int, int] = {}
        # Those that the top-level code has started.
        self.helpers = children.listed()
        self.endings = children.signal_pipe()
        self.events = select.poll()
        self.events.register(control, select.POLLIN)
        self.events.register(self.endings[0], select.POLLIN)

    def run(self) -> None:
        """Until the host has gone."""
        while True:
            ready = dict(self.events.poll())
            for descriptor in ready.keys() & self.pids.keys():
                self.events.unregister(descriptor)
                os.kill(self.pids.pop(descriptor), signal.SIGKILL)
            if self.endings[0] in ready:
                os.read(self.endings[0], 4096)
                self.reap()
            if self.control.fileno() in ready:
                settings, descriptors, _, _ = socket.recv_fds(self.control, 4096, 4)
                if not settings:
                    return
                self.fork(settings, descriptors)

    def fork(self, settings: bytes, descriptors: list[int]) -> None:
        # With fewer, this process has run out of them. The worker sees the others close.
        if len(descriptors) == 4:
            status = socket.socket(fileno=descriptors.pop(0))
            crash_log, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
            descriptors.append(writer)
            try:
                with warnings.catch_warnings(action="ignore"):
                    pid = os.fork()
            except OSError as error:
                _finish(status, f"could not be started: {error}")
                os.close(crash_log)
            else:
                self.crash_logs[pid] = crash_log
                if pid == 0:
                    self.become_actor(status, settings, descriptors)
                self.statuses[pid], self.pids[status.fileno()] = status, pid
                self.events.register(status, select.POLLIN)
        for descriptor in descriptors:
            os.close(descriptor)

    def become_actor(self, status: socket.socket, settings: bytes, descriptors: list[int]) -> NoReturn:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for descriptor in *self.endings, *self.crash_logs.values():
            os.close(descriptor)
        for other in self.control, status, *self.statuses.values():
            other.close()
        actor.run(json.loads(settings), *descriptors)

    def reap(self) -> None:
        while ended := children.reap_one():
            pid, how = ended
            self.helpers.discard(pid)
            status = self.statuses.pop(pid, None)
            if status is None:
                continue
            if self.pids.pop(status.fileno(), None):
                self.events.unregister(status)
            # Its children may have its tensors mapped too.
            children.kill_all(self.helpers | self.statuses.keys())
            _finish(status, children.describe(how) + _stack_in(self.crash_logs.pop(pid)))


def _stack_in(crash_log: int) -> str:
    """The workload's frames at a fatal signal, innermost first."""
    with os.fdopen(crash_log, "rb", buffering=0) as pipe:
        lines = (pipe.read(1 << 16) or b"").decode(errors="replace").splitlines()
    frames = [line.replace(f'"{_sites.folder}', '"') for line in lines if line.startswith("  File ")]
    own = [frame for frame in frames if _SDK not in frame and '"<' not in frame]
    return "".join(f"\n{frame}" for frame in own[:_MOST_FRAMES])


def _finish(status: socket.socket, words: str) -> None:
    with status, suppress(OSError):
        status.send(words.encode())


def _end_openmp_threads() -> None:
    """GNU OpenMP hangs in a fork of a process in which its threads have run. LLVM's and Intel's start afresh."""
    loaded = ctypes.CDLL(None)
    if hasattr(loaded, "omp_pause_resource_all") and not hasattr(loaded, "kmp_get_blocktime"):
        loaded.omp_pause_resource_all(_OMP_PAUSE_HARD)


def serve(control: socket.socket) -> NoReturn:
    _end_openmp_threads()
    actor.flush_files()
    # A collection that visited these objects would copy their pages into each actor.
    gc.freeze()
    server = ForkServer(control)
    control.send(b"ready")
    with suppress(ConnectionError):
        server.run()
    children.kill_all(server.helpers)
    atexit._run_exitfuncs()
    actor.flush_files()
    os._exit(0)
