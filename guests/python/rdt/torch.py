"""torch's tensors in a native actor.

Any of them can be an argument, a result or a target, and is then copied to or from the worker's pool. One that has been
shared lies in that pool, and needs no copy.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TypeVar

from . import _native, _wit
from ._checks import timeout_nanoseconds

__all__ = ["device", "share", "wait_freed"]

V = TypeVar("V")


def share(tensors: V) -> V:
    """Moves the storage of a module, a tensor or any structure of tensors into the pool, in place, and returns it.

    From then on a send copies nothing, and a fetch or a launch writes the tensors directly. A write to them while an
    object, a fetch or a launch holds them fails the call and the run. Share a module after it has been moved to its
    device and dtype, and before its first forward pass.
    """
    if isinstance(tensors, Iterator):
        raise TypeError("an iterator can be read only once; share the module, or a list of the tensors")
    _native.module("sharing", "rdt.torch").share(tensors)
    return tensors


def wait_freed(tensors: object, timeout: float | None = None) -> None:
    """Waits until no byte of these shared tensors is part of an object, so that they can be written again."""
    ops = [_wit.freed(export) for export in _native.module("sharing", "rdt.torch").exports_of(tensors)]
    _wit.wait(ops, len(ops), timeout_nanoseconds(timeout))


def device() -> Any:
    """The `torch.device` of this actor's worker. It is the CPU for the driver, and in the simulator."""
    return _native.module("torch_tensors", "rdt.torch").device()
