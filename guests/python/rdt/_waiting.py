"""Waiting for refs, ops and actors, one or many."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeVar, overload

from . import _wit
from ._actors import Actor
from ._checks import integer, timeout_nanoseconds, wrong_type
from ._errors import Error, TimeoutError
from ._objects import Ref, cast_without_targets, fetch_options
from ._ops import Op
from ._targets import handles, has_keys, in_order_of, tensors_in
from ._tensors import Tensor

V = TypeVar("V")
Waitable = TypeVar("Waitable", bound="Ref[object] | Op[object] | Actor[Any]")


@overload
def get(
    refs: Ref[V],
    *,
    into: object = None,
    cast: bool = False,
    transport: str | None = None,
    memory: str | None = None,
    timeout: float | None = None,
) -> V: ...
@overload
def get(refs: Op[V], *, timeout: float | None = None) -> V: ...
@overload
def get(
    refs: Iterable[Ref[V] | Op[V]],
    *,
    transport: str | None = None,
    memory: str | None = None,
    timeout: float | None = None,
) -> list[V]: ...
def get(
    refs: Any,
    *,
    into: object = None,
    cast: bool = False,
    transport: str | None = None,
    memory: str | None = None,
    timeout: float | None = None,
) -> Any:
    """Waits for an object, and returns it with this actor's own copy of its tensors.

    Given a list of refs or ops, it starts every fetch, waits for all, and returns their values or raises the first
    error. `into` fetches one object in place: it is a tensor or a structure of tensors, paired by key if it has keys
    and otherwise in order. The value that is returned holds those very tensors. With `cast`, each may have another
    dtype than its source, as in `Tensor.copy_from`.

    `transport` names the one that must carry the tensors, whichever the object names. `memory` is where new tensors
    arrive: `host` or `cuda`.

    After a `TimeoutError`, the same `get` takes up the copy where it is, so a loop that polls makes only one.
    """
    op: _wit.Op | None
    try:
        limit = None if timeout is None else timeout_nanoseconds(timeout)
        if into is not None:
            return _get_into(refs, into, cast, transport, memory, limit)
        if cast:
            raise cast_without_targets()
        if type(refs) is Ref and transport is None and memory is None:
            if limit is None:
                return refs._handle.get()
            op = refs._handle.fetch(None)
            try:
                op.await_end(limit)
            except Error as unfinished:
                _give_up(op, unfinished)
                raise
            return op.value().unpack()
        if isinstance(refs, (Ref, Op)):
            return _get_all([refs], transport, memory, limit)[0]
        return _get_all(refs, transport, memory, limit)
    except Error as error:
        # Whoever keeps the error would keep these frames, and through them the objects and their copies.
        refs = into = op = error.__traceback__ = None
        raise


def _give_up(fetch: _wit.Op, error: Error) -> None:
    """For the fetch of a get whose wait has failed, since its caller has no op. After a timeout it may ask again."""
    if isinstance(error, TimeoutError):
        fetch.park()
    else:
        fetch.abort()


def _get_all(refs: Iterable[Ref[V] | Op[V]], transport: str | None, memory: str | None, limit: int | None) -> list[V]:
    if isinstance(refs, (str, dict)) or not isinstance(refs, Iterable):
        raise wrong_type("what rdt.get is given", "a ref, an op or a list of them", refs)
    items = list(refs)
    ops = [item.fetch(transport=transport, memory=memory) if isinstance(item, Ref) else item for item in items]
    for op in ops:
        if not isinstance(op, Op):
            raise wrong_type("each item that rdt.get is given", "a ref or an op", op)
    try:
        _wit.wait([op._handle for op in ops], len(ops), limit)
    except Error as error:
        for item, op in zip(items, ops, strict=True):
            if item is not op:
                _give_up(op._handle, error)
        raise
    return [op._outcome() for op in ops]


def _get_into(ref: Ref[V], into: object, cast: bool, transport: str | None, memory: str | None, limit: int | None) -> V:
    if type(ref) is not Ref:
        raise wrong_type("what is fetched `into` tensors", "one ref", ref)
    if has_keys(into):
        start, meta = _wit.now(), ref._handle.meta()
        meta.await_end(limit)
        source, targets = meta.value().unpack(), tensors_in(into)
        if has_keys(source):
            targets = in_order_of(tensors_in(source), targets)
        op = ref._handle.fetch(fetch_options(None, handles(targets), cast, transport, memory))
        filled = list(targets.values())
        limit = limit and max(0, limit - (_wit.now() - start))
    else:
        op = ref.fetch(into=into, cast=cast, transport=transport, memory=memory)._handle
        filled = [into] if type(into) is Tensor else list(tensors_in(into).values())
    try:
        op.await_end(limit)
    except Error as error:
        _give_up(op, error)
        raise
    value: V = op.value().unpack_into(filled)
    return value


def wait(
    waitables: Iterable[Waitable], *, num_returns: int = 1, timeout: float | None = None
) -> tuple[list[Waitable], list[Waitable]]:
    """Waits until `num_returns` refs, ops or actors are ready, well or badly, or until the timeout.

    Returns at most that many ready ones, and all the others, both in the given order. A ref is ready when its object
    exists, and an actor when its constructor has ended. No tensor bytes move.
    """
    if not isinstance(waitables, Iterable):
        raise wrong_type("what rdt.wait is given", "a list of refs, ops or actors", waitables)
    items = list(waitables)
    if not items:
        return [], []
    if integer(num_returns, "num_returns") > len(items):
        raise ValueError(f"num_returns is {num_returns}, but there are only {len(items)} to wait for")
    ops = [_end_of(item) for item in items]
    try:
        ended = _wit.wait(ops, num_returns, timeout_nanoseconds(timeout))
    except TimeoutError:
        ended = [position for position, op in enumerate(ops) if op.done()]
    chosen = sorted(ended)[:num_returns]
    ready = [items[position] for position in chosen]
    for position in reversed(chosen):
        del items[position]
    return ready, items


def _end_of(item: object) -> _wit.Op:
    if isinstance(item, Op):
        return item._handle
    if isinstance(item, Ref):
        if item._exists is None:
            item._exists = item._handle.meta()
        return item._exists
    if isinstance(item, Actor):
        return item._constructed()
    raise wrong_type("each item that rdt.wait is given", "a ref, an op or an actor", item)
