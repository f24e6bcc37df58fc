"""Faults that a workload brings about itself, to test what survives them. They work live and simulated.

A worker's index counts modulo the number of workers.
"""

from __future__ import annotations

from . import _wit
from ._handle import Handle
from ._ops import Op

__all__ = ["Gate", "freeze_worker", "kill_worker", "restart_worker", "resume_worker"]


class Gate(Handle):
    """A place in a stream at which it stops. Dropping the gate, as at the end of a `with` block, opens it."""

    __slots__ = ()
    _handle: _wit.Gate

    def __init__(self, handle: _wit.Gate) -> None:
        self._handle = handle

    @staticmethod
    def close() -> Gate:
        """Holds back all the work on managed tensors that this actor queues from now on, and whatever waits for it."""
        return Gate(_wit.Gate.close())

    def open(self) -> None:
        """Lets the stream go on, as far as the next gate that is closed."""
        self._handle.open()


def kill_worker(index: int) -> Op[None]:
    """Ends a worker's process with SIGKILL. The op ends when it is gone."""
    return Op(_wit.kill_worker(index))


def freeze_worker(index: int) -> Op[None]:
    """Stops a worker's process with SIGSTOP, with its links open. The op ends when it has stopped."""
    return Op(_wit.freeze_worker(index))


def resume_worker(index: int) -> Op[None]:
    """Lets a frozen worker go on. The op ends when it has answered, or with `PeerLostError` if it is gone."""
    return Op(_wit.resume_worker(index))


def restart_worker(index: int) -> Op[None]:
    """Kills a worker if it lives, and starts an empty one in its place. The op ends when actors can start there."""
    return Op(_wit.restart_worker(index))
