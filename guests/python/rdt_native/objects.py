"""The host's actors, values, refs and ops, each of which can lead to the others."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from . import channel, codec, ops, staging
from .calls import Resource, fallible, own, plain, same, unanswered
from .codec import flag, listed, octets, optional, text
from .foreign import Small
from .ops import copy_out_ended, wait
from .payloads import Reader, Writer
from .tensors import WANTED, Tensor

tensors = listed(Tensor.borrowed)


class Packed(Resource, kind="objects.value"):
    """A value that the host holds."""

    __slots__ = ()


class Value:
    """A payload and the handles that it mentions. The host hears of it only when a call needs that."""

    __slots__ = ("_actors", "_payload", "_refs", "_tensors", "has_foreign", "small", "targets")

    def __init__(self, payload: bytes, tensors: list[Tensor], refs: list[Ref], actors: list[Actor]) -> None:
        self._payload, self._tensors, self._refs, self._actors = payload, tensors, refs, actors
        # After a fetch into other libraries' tensors: each of those, and `None` for each of the host's.
        self.targets: Sequence[object] = ()
        # It was made of other libraries' tensors, whose ties must last.
        self.has_foreign = False
        # Snapshots that the host is yet to make tensors of. Their positions here stand among the handles.
        self.small: Sequence[Small] = ()

    @staticmethod
    def of(parts: list[Any]) -> Value:
        """From what the host has answered."""
        payload, described, refs, actors = parts
        return Value(payload, [Tensor(*tensor) for tensor in described], Ref.each(refs), Actor.each(actors))

    def parts(self) -> tuple[bytes, list[Tensor], list[Ref], list[Actor]]:
        return self._payload, self._tensors, self._refs, self._actors

    def packed(self) -> Packed:
        packed: Packed = _pack(*self.parts(), self.small, self.has_foreign)
        return packed

    def unpack(self, fetched: Sequence[Value] = ()) -> Any:
        return Reader(self._payload, self.parts()[1:], fetched, self.targets).read()

    def unpack_into(self, targets: Sequence[object]) -> Any:
        return Reader(self._payload, self.parts()[1:], (), targets).read()

    def payload(self) -> bytes:
        return self._payload

    def tensors(self) -> list[Tensor]:
        return list(self._tensors)

    def actors(self) -> list[Actor]:
        return list(self._actors)


def pack(value: object) -> Value:
    writer = Writer(value)
    writer.write(value)
    return finished(writer)


def finished(writer: Writer) -> Value:
    if writer.batch is not None:
        copy_out_ended()
        staging.require_idle(writer.batch.distinct.values())
    value = Value(*writer.finish())
    value.small, value.has_foreign = writer.small, writer.batch is not None
    return value


class Op(Resource, kind="objects.op"):
    __slots__ = ("targets",)

    def __init__(self, number: int) -> None:
        self.code = b"\x1a" + number.to_bytes(4)
        # If it writes other libraries' tensors.
        self.targets: staging.Targets | None = None

    _done = plain("objects.[method]op.done", uses_memory=False, self=own)
    _status = fallible("objects.[method]op.status", uses_memory=False, self=own)
    _wait = fallible("objects.[method]op.wait", uses_memory=False, self=own)
    _value = fallible("native.op-value", same, uses_memory=False, self=own)
    _park = unanswered("objects.[method]op.park", self=own)
    abort = plain("objects.[method]op.abort", uses_memory=False, self=own)
    quiet = fallible("objects.[method]op.quiet", lambda it: Op(it), uses_memory=False, self=own)

    def _copy_out(self) -> None:
        copy_out_ended()
        if self.targets is not None and self.targets.failure is not None:
            raise self.targets.failure

    def done(self) -> bool:
        is_done: bool = self._done()
        copy_out_ended()
        return is_done

    def status(self) -> None:
        self._status()
        self._copy_out()

    def wait(self) -> None:
        if ops.is_on_other_thread():
            self.await_end(None)
        self._wait()
        self._copy_out()

    def await_end(self, timeout: int | None) -> None:
        wait([self], 1, timeout)

    def value(self) -> Value:
        value = Value.of(self._value())
        self._copy_out()
        if self.targets is not None:
            value.targets = self.targets.given
        return value

    def park(self) -> None:
        with channel.lock:
            self._park()
            if self.targets is not None:
                ops.unfollow(self, self.targets)
                self.targets.park()

    def writes(self, targets: staging.Targets | None) -> Op:
        self.targets = targets
        if targets is not None:
            targets.count_writes()
            if targets.staged:
                ops.follow(self, targets)
        return self


class Actor(Resource, kind="objects.actor"):
    __slots__ = ()
    id = plain("objects.[method]actor.id", uses_memory=False, self=own)
    name = plain("objects.[method]actor.name", uses_memory=False, self=own)
    class_name = plain("objects.[method]actor.class", uses_memory=False, self=own)
    worker = plain("objects.[method]actor.worker", uses_memory=False, self=own)
    duplicate = plain("objects.[method]actor.duplicate", lambda it: Actor(it), uses_memory=False, self=own)
    ready = fallible("objects.[method]actor.ready", Op, uses_memory=False, self=own)
    kill = fallible("objects.[method]actor.kill", Op, uses_memory=False, self=own)


class FetchOptions:
    """The host hears of them only with the fetch."""

    __slots__ = ("casts", "into", "landing", "sources", "via")

    def __init__(self) -> None:
        self.sources: list[Tensor] | None = None
        self.into: list[Any] | None = None
        self.casts = False
        self.via: str | None = None
        self.landing: str | None = None

    @classmethod
    def new(cls) -> FetchOptions:
        return cls()

    def part(self, views: list[Tensor]) -> None:
        self.sources = views

    def targets(self, views: list[Any]) -> None:
        self.into = views

    def cast(self) -> None:
        self.casts = True

    def transport(self, name: str) -> None:
        self.via = name

    def memory(self, name: str) -> None:
        self.landing = name


_NO_OPTIONS = FetchOptions()


class PutOptions(Resource, kind="objects.put-options"):
    __slots__ = ()
    new = staticmethod(plain("objects.[constructor]put-options", lambda it: PutOptions(it), uses_memory=False))
    copy = unanswered("objects.[method]put-options.copy", self=own, copy=flag)
    transport = unanswered("objects.[method]put-options.transport", self=own, transport=text)


class Ref(Resource, kind="objects.ref"):
    __slots__ = ("parked",)
    id = plain("objects.[method]ref.id", uses_memory=False, self=own)
    duplicate = plain("objects.[method]ref.duplicate", lambda it: Ref(it), uses_memory=False, self=own)
    meta = fallible("objects.[method]ref.meta", Op, uses_memory=False, self=own)
    _free = plain("objects.[method]ref.free", uses_memory=False, self=own)
    cancel = plain("objects.[method]ref.cancel", uses_memory=False, self=own, force=flag)
    _fetch = fallible(
        "native.fetch",
        Op,
        self=own,
        part=optional(tensors),
        into=optional(tensors),
        cast=flag,
        transport=optional(text),
        memory=optional(text),
    )
    _get = fallible("native.get", Value.of, uses_memory=False, self=own)

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.parked: staging.Parked = {}

    def free(self) -> None:
        self.parked.clear()
        self._free()

    def fetch(self, options: FetchOptions | None) -> Op:
        options = options or _NO_OPTIONS
        into, written = options.into, None
        if into is not None and any(type(view) is not Tensor for view in into):
            copy_out_ended()
            written = staging.targets_of_fetch(into, self.parked)
            into = written.handles
        op: Op = self._fetch(options.sources, into, options.casts, options.via, options.landing)
        return op.writes(written)

    def get(self) -> Any:
        if ops.is_on_other_thread():
            op = self.fetch(None)
            wait([op], 1, None)
            return op.value().unpack()
        value = self._get()
        copy_out_ended()
        return value.unpack()


def _handle_or_position(tensor: Tensor | int, name: str) -> bytes:
    if type(tensor) is int:
        return _PAIR + codec.FALSE + codec.head(codec.UNSIGNED, tensor)
    return _PAIR + codec.TRUE + Tensor.borrowed(tensor, name)


def _small(small: Small, name: str) -> bytes:
    return _PAIR + _wanted(small[0], name) + octets(small[1], name)


_PAIR = codec.head(codec.ARRAY, 2)
_wanted = lru_cache(maxsize=256)(WANTED)
PARTS: dict[str, Any] = {
    "payload": octets,
    "tensors": listed(_handle_or_position),
    "refs": listed(Ref.borrowed),
    "actors": listed(Actor.borrowed),
    "small": listed(_small),
    "keeps_ties": flag,
}
_pack = fallible("native.pack", Packed, **PARTS)
_bundle = fallible("objects.[static]value.bundle", Packed, parts=listed(Packed.borrowed))
_put = fallible("objects.put", Ref, value=Packed.borrowed, options=optional(PutOptions.borrowed))


def bundle(parts: list[Value]) -> Packed:
    bundled: Packed = _bundle([part.packed() for part in parts])
    return bundled


def put(value: object, options: PutOptions | None) -> Ref:
    ref: Ref = _put(pack(value).packed(), options)
    return ref
