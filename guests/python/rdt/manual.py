"""The manual level: streams, sends, one-sided transfers and frees, with the sharp edges of CUDA and NCCL.

Nothing here waits unless it is told to. The host checks each use of each byte against the order that the workload has
established, whatever the timing was. A defect is a finding: it refuses the operation, fails the run, and names the
file and line that called this module.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from . import _wit
from ._actors import Actor, this_actor
from ._checks import nanoseconds, octets, wrong_type
from ._errors import InvalidError
from ._handle import Handle, unwrap
from ._ops import Op
from ._plans import Plan
from ._sites import call_site
from ._tensors import Tensor, allocated
from .faults import Gate

if TYPE_CHECKING:
    from typing_extensions import Buffer

__all__ = ["Notification", "Region", "Signal", "Stream", "allocate", "expose", "free_now", "notification"]


def _require_actor(action: str) -> Actor[Any]:
    actor = this_actor()
    if actor is None:
        raise InvalidError(f"only an actor can {action}, and this is the driver or a task")
    return actor


@dataclass(frozen=True, kw_only=True, slots=True)
class Region:
    """The address of exposed memory. It can be an argument or a result, and does not keep the memory alive."""

    owner: Actor[Any]
    key: int
    size: int


@dataclass(frozen=True, kw_only=True, slots=True)
class Notification:
    """What a writer says with `Stream.write_remote`."""

    sender: Actor[Any]
    bytes: bytes


@dataclass(frozen=True, init=False, slots=True)
class Signal:
    """A counter that starts at 0. It can be an argument or a result, and lasts until it is freed or its owner dies.

    Any actor changes it with `Stream.set_signal` or `Stream.add_to_signal`. The methods here are for its owner alone:
    the actor that made it.
    """

    owner: Actor[Any]
    key: int

    def __init__(self) -> None:
        object.__setattr__(self, "key", _wit.create_signal(call_site()))
        object.__setattr__(self, "owner", _require_actor("own a signal"))

    def poll(self) -> int:
        """Its value now, ordered after the change that brought it there. Never waits."""
        return _wit.poll_signal(self.key)

    def reached(self, value: int = 1) -> Op[None]:
        """An op that ends when it is at `value` or above, for `Stream.wait` or `rdt.wait`."""
        return Op(_wit.signal_reached(self.key, value, call_site()))

    def wait(self, value: int = 1, *, timeout: float | None = None) -> None:
        """Waits until it is at `value` or above. That is ordered after the change that brought it that far."""
        Op(_wit.signal_reached(self.key, value, call_site())).wait(timeout)

    def free(self) -> None:
        """Ends it. What waits for it fails with `FreedError`, and so does a stream that changes it later."""
        _wit.free_signal(self.key)


class Stream(Handle):
    """A queue of work on manual tensors, which runs in order and independently of all others.

    Once something on it has failed, nothing later runs, each event gives that error, and so does the peer of each later
    send and receive. Dropping it does not stop it, or wait for it.
    """

    __slots__ = ()
    _handle: _wit.Stream

    def __init__(self) -> None:
        self._handle = _wit.Stream.create()

    def fill(self, view: Tensor, seed: int, offset: int = 0) -> None:
        """Queues what `Tensor.fill` does."""
        self._handle.fill(unwrap(view, Tensor, "view"), seed, offset, call_site())

    def write(self, view: Tensor, data: Buffer) -> None:
        """Queues a write of all of a view's logical bytes."""
        self._handle.write(unwrap(view, Tensor, "view"), octets(data, "data"), call_site())

    def copy_from(self, target: Tensor, source: Tensor) -> None:
        """Queues what `Tensor.copy_from` does. The views have the same shape and dtype, and share no byte."""
        self._handle.copy(unwrap(source, Tensor, "source"), unwrap(target, Tensor, "target"), call_site())

    def compute(self, seconds: float) -> None:
        """Queues busy time, as a kernel would take."""
        self._handle.compute(nanoseconds(seconds, "seconds"))

    def matches(self, view: Tensor, seed: int, offset: int = 0) -> bool:
        """Queues what `Tensor.matches` does, and synchronizes."""
        handle = unwrap(view, Tensor, "view")
        return self._handle.matches(handle, seed, offset, call_site())

    def checksum(self, view: Tensor) -> str:
        """Queues what `Tensor.checksum` does, and synchronizes."""
        return f"{self._handle.checksum(unwrap(view, Tensor, 'view'), call_site()):016x}"

    def read(self, view: Tensor) -> bytes:
        """Queues a read of a view's logical bytes, and synchronizes."""
        return self._handle.read(unwrap(view, Tensor, "view"), call_site())

    def send(self, view: Tensor, peer: Actor[object]) -> None:
        """Queues a send, which holds up the stream until the peer has every byte.

        This actor's n-th send to a peer meets that peer's n-th `recv` from it, on whichever streams.
        """
        self._handle.send(unwrap(view, Tensor, "view"), unwrap(peer, Actor, "peer"), call_site())

    def recv(self, view: Tensor, peer: Actor[object]) -> None:
        """Queues a receive, which holds up the stream until it has every byte of its send."""
        self._handle.recv(unwrap(view, Tensor, "view"), unwrap(peer, Actor, "peer"), call_site())

    def launch(self, plan: Plan) -> None:
        """Queues a launch of a committed plan of manual tensors, which holds up the stream until it is quiet."""
        unwrap(plan, Plan, "plan").launch_on(self._handle, call_site())

    def read_remote(self, view: Tensor, region: Region, offset: int = 0, *, speculative: bool = False) -> None:
        """Queues a one-sided read into a view, of as many bytes as it has, from `offset` bytes into a region.

        A `speculative` read may race with a write or a free. A byte that did is a finding only if it is used before it
        is overwritten or freed.
        """
        read = self._handle.read_speculatively if speculative else self._handle.read_remote
        read(unwrap(view, Tensor, "view"), *_address(region, offset), call_site())

    def write_remote(self, view: Tensor, region: Region, offset: int = 0, *, notify: Buffer | None = None) -> None:
        """Queues a one-sided write of a view. Once every byte has landed, the owner gets `notify` as a notification."""
        data = None if notify is None else octets(notify, "notify")
        self._handle.write_remote(unwrap(view, Tensor, "view"), *_address(region, offset), data, call_site())

    def set_signal(self, signal: Signal, value: int = 1) -> None:
        """Queues a one-sided store to a signal, which comes after all earlier work of this stream has landed."""
        self._handle.set_signal(*_signal_address(signal), value, call_site())

    def add_to_signal(self, signal: Signal, amount: int = 1) -> None:
        """Like `set_signal`, but adds to it, so several actors can share one signal."""
        self._handle.add_to_signal(*_signal_address(signal), amount, call_site())

    def record(self) -> Op[None]:
        """Records an event: an op that ends when all that is queued so far has ended, or with the stream's error."""
        return Op(self._handle.record())

    def wait(self, event: Op[object]) -> None:
        """Queues a wait for any op of this actor, such as another stream's event. If that fails, so does the stream."""
        self._handle.wait(unwrap(event, Op, "event"))

    def synchronize(self) -> None:
        """Records an event, and waits for it."""
        self._handle.synchronize()

    def gate(self) -> Gate:
        """Holds back all that is queued from now on, until the gate opens."""
        return Gate(self._handle.gate())


def _address(region: Region, offset: int) -> tuple[_wit.Actor, int, int]:
    if not isinstance(region, Region):
        raise wrong_type("region", "an rdt.manual.Region", region)
    return unwrap(region.owner, Actor, "a region's owner"), region.key, offset


def _signal_address(signal: Signal) -> tuple[_wit.Actor, int]:
    if not isinstance(signal, Signal):
        raise wrong_type("signal", "an rdt.manual.Signal", signal)
    return unwrap(signal.owner, Actor, "a signal's owner"), signal.key


def allocate(shape: int | Sequence[int], dtype: str = "F32", *, memory: str | None = None) -> Tensor:
    """A contiguous manual tensor, none of whose bytes has been written.

    It has the views of any tensor, but its bytes are reached only through a `Stream`, and it cannot be part of an
    object. If it is never freed or exposed, its memory returns once no view or queued work uses it.
    """
    return allocated(_wit.allocate_manual, shape, dtype, memory)


def free_now(view: Tensor) -> None:
    """Gives back the whole allocation that a view lies in, now. Every use of it must be ordered before this."""
    _wit.free_now(unwrap(view, Tensor, "view"), call_site())


def expose(view: Tensor) -> Region:
    """Lets any actor that is given the region read and write a contiguous view, until it is freed or its owner dies."""
    key = _wit.expose(unwrap(view, Tensor, "view"), call_site())
    return Region(owner=_require_actor("expose memory"), key=key, size=view.byte_size)


def notification() -> Op[Notification]:
    """An op that ends with this actor's next notification, and is ordered after that write."""
    return Op(_wit.notification(), lambda value: Notification(sender=Actor(value.actors()[0]), bytes=value.payload()))
