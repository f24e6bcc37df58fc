"""Things that end later, and time."""

from __future__ import annotations

from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from . import _wit
from ._checks import nanoseconds, timeout_nanoseconds
from ._errors import Error
from ._handle import Handle

if TYPE_CHECKING:
    import typing_extensions

    T = typing_extensions.TypeVar("T", covariant=True, default=Any)
else:
    T = TypeVar("T", covariant=True)


class Op(Handle, Generic[T]):
    """Something that ends later, with a value or an error. It outlives the call that began it.

    Dropping it does not stop it. An op that has fetched tensors keeps them alive.
    """

    __slots__ = ("_read",)
    _handle: _wit.Op

    def __init__(self, handle: _wit.Op, read: Callable[[_wit.Value], T] | None = None) -> None:
        self._handle = handle
        self._read = read

    def done(self) -> bool:
        """Whether it has ended. Never waits."""
        return self._handle.done()

    def status(self) -> None:
        """Raises its error, or `PendingError` if it has not ended. Never waits."""
        self._handle.status()

    def wait(self, timeout: float | None = None) -> None:
        """Waits for the end, without reading the value. After a `TimeoutError` the op goes on."""
        try:
            if timeout is None:
                self._handle.wait()
                self._check_value()
            else:
                self._handle.await_end(timeout_nanoseconds(timeout))
                self.status()
        except Error as error:
            # Whoever keeps the error would keep these frames, and through them the op's tensors.
            del self
            error.__traceback__ = None
            raise

    def get(self, timeout: float | None = None) -> T:
        """Waits for the end, and returns the value."""
        try:
            self._handle.await_end(timeout_nanoseconds(timeout))
            return self._outcome()
        except Error as error:
            del self
            error.__traceback__ = None
            raise

    def __await__(self) -> Generator[Any, None, T]:
        """`await op` is `op.get()`, and lets the actor's other calls and tasks go on meanwhile."""
        from ._loop import end_of

        yield from end_of(self._handle).__await__()
        return self._outcome()

    def abort(self) -> None:
        """Ends it at once with `AbortedError`, unless it has ended. A fetch's targets stay busy until it is `quiet`."""
        self._handle.abort()

    def quiet(self) -> Op[None]:
        """An op that ends when this one has ended and none of its bytes can still move."""
        return Op(self._handle.quiet())

    def _check_value(self) -> None:
        """For an op that can still fail in the SDK after the host has ended it well."""

    def _outcome(self) -> T:
        if self._read is None:
            self._handle.status()
            return None  # type: ignore[return-value]
        return self._read(self._handle.value())


def after(seconds: float) -> Op[None]:
    """An op that ends after a time."""
    return Op(_wit.timer(nanoseconds(seconds, "seconds")))


def sleep(seconds: float) -> None:
    """Waits for a time. Unlike `time.sleep`, it ends with `CancelledError` when the call is cancelled."""
    after(seconds).wait()


def record() -> Op[None]:
    """An op that ends when the work queued so far on this actor's stream has finished."""
    return Op(_wit.synchronize())


def synchronize() -> None:
    """Waits until the work queued so far on this actor's stream has finished."""
    record().wait()


def now() -> float:
    """Seconds on a clock that never goes back. Only differences within one actor have a meaning."""
    return _wit.now() / 1e9
