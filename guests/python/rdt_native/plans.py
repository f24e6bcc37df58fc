"""The host's plans and collectives, whose views may be other libraries' tensors."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from . import staging, versions
from .calls import Resource, fallible, own, plain, same
from .codec import flag, listed, optional, text, u32, u64
from .copies import copy_each
from .foreign import Batch, Foreign, span_of, view_within
from .manual import Stream
from .objects import Actor, Op, tensors
from .ops import copy_out_ended, is_on_other_thread, wait
from .pools import Span
from .staging import Targets
from .tensors import Tensor, allocate_blank, shape_of

_COLLECTIVE: dict[str, Any] = {
    "kind": text,
    "out": optional(Tensor.borrowed),
    "x": optional(Tensor.borrowed),
    "root": u32,
    "op": text,
    "splits": lambda both, _: (
        b"\x82" + shape_of(both[0], "each of out_splits") + shape_of(both[1], "each of in_splits")
    ),
    "at": u32,
}


def _uses(group: int, kind: str, root: int) -> tuple[bool, bool, bool]:
    """Whether this rank's part of a collective writes `out`, reads `x`, and writes `x`."""
    is_root = kind in ("broadcast", "reduce", "gather") and group_rank(group) == root
    if kind == "broadcast":
        return False, is_root, not is_root
    return is_root or kind != "gather", True, kind == "all_reduce" or (kind == "reduce" and is_root)


def _step(name: str, /, **parameters: Any) -> Any:
    return fallible(f"plans.[method]plan.{name}", uses_memory=False, self=own, **parameters)


class Plan(Resource, kind="plans.plan"):
    """It stages whole storages, so that views which share bytes do so for the host too."""

    __slots__ = ("group", "last_launch", "shared_targets", "sources", "storages", "targets")
    _create = staticmethod(fallible("plans.[static]plan.create", same, group=u64))
    _send = _step("send", views=tensors, to=u32, at=u32)
    _recv = _step("recv", views=tensors, source=u32, at=u32)
    _recv_cast = _step("recv-cast", views=tensors, source=u32, at=u32)
    _copy = _step("copy", source=Tensor.borrowed, target=Tensor.borrowed, at=u32)
    _cast = _step("cast", source=Tensor.borrowed, target=Tensor.borrowed, at=u32)
    _send_shard = _step("send-shard", name=text, view=Tensor.borrowed, offset=shape_of, at=u32)
    _recv_shard = _step("recv-shard", name=text, view=Tensor.borrowed, offset=shape_of, cast=flag, at=u32)
    _collective = _step("collective", **_COLLECTIVE)
    commit = fallible("plans.[method]plan.commit", Op, uses_memory=False, self=own, at=u32)
    _launch = fallible("plans.[method]plan.launch", Op, self=own, at=u32)
    _run = fallible("plans.[method]plan.run", self=own, at=u32)
    launch_on = fallible("plans.[method]plan.launch-on", self=own, stream=Stream.borrowed, at=u32)

    def __init__(self, number: int, group: int) -> None:
        super().__init__(number)
        self.group = group
        self.shared_targets: dict[Span, None] = {}
        self.storages: dict[tuple[int, int], Span] = {}
        # Those that are staged.
        self.sources: dict[object, Foreign] = {}
        self.targets: dict[object, Foreign] = {}
        self.last_launch: Op | None = None

    @classmethod
    def create(cls, group: int) -> Plan:
        return cls(cls._create(group), group)

    def _view(self, view: Any, reads: bool, writes: bool) -> Any:
        if view is None or type(view) is Tensor:
            return view
        foreign = Foreign(view)
        if writes:
            staging.require_writable(foreign)
        if foreign.span is not None and foreign.handle is not None:
            if writes:
                self.shared_targets[foreign.span] = None
            return foreign.handle
        key = foreign.layout.key(view)
        foreign = self.sources.get(key) or self.targets.get(key) or self._staged(foreign)
        if reads:
            self.sources[key] = foreign
        if writes:
            self.targets[key] = foreign
        return foreign.handle

    def _staged(self, foreign: Foreign) -> Foreign:
        layout = foreign.layout
        if layout.strides is not None and 0 not in layout.shape:
            storage = layout.storage, layout.storage_size
            if storage not in self.storages:
                self.storages[storage] = span_of(allocate_blank([("U8", [layout.storage_size], layout.memory)])[0])
            span = self.storages[storage]
            foreign.handle = view_within(span, layout)
            if foreign.handle is not None:
                foreign.staging = foreign.library.view(span, layout.dtype, layout.shape, layout.strides, layout.offset)
                return foreign
        batch = Batch()
        batch.add(foreign.tensor)
        return batch.stage()[0]

    def send(self, views: list[Any], to: int, at: int) -> None:
        self._send([self._view(view, True, False) for view in views], to, at)

    def recv(self, views: list[Any], source: int, at: int) -> None:
        self._recv([self._view(view, False, True) for view in views], source, at)

    def recv_cast(self, views: list[Any], source: int, at: int) -> None:
        self._recv_cast([self._view(view, False, True) for view in views], source, at)

    def copy(self, source: Any, target: Any, at: int) -> None:
        self._copy(self._view(source, True, False), self._view(target, False, True), at)

    def cast(self, source: Any, target: Any, at: int) -> None:
        self._cast(self._view(source, True, False), self._view(target, False, True), at)

    def send_shard(self, name: str, view: Any, offset: list[int], at: int) -> None:
        self._send_shard(name, self._view(view, True, False), offset, at)

    def recv_shard(self, name: str, view: Any, offset: list[int], cast: bool, at: int) -> None:
        self._recv_shard(name, self._view(view, False, True), offset, cast, at)

    def collective(self, call: Any, at: int) -> None:
        kind, out, x, root, op, *splits = call
        writes_out, reads_x, writes_x = _uses(self.group, kind, root)
        views = self._view(out, False, writes_out), self._view(x, reads_x, writes_x)
        self._collective(kind, *views, root, op, splits, at)

    def _copy_in(self) -> None:
        copy_out_ended()
        staging.require_idle([*self.sources.values(), *self.targets.values()])
        if self.last_launch is not None:
            # It may still read the staging.
            wait([self.last_launch.quiet()], 1, None)
            self.last_launch = None
        copy_each(Foreign.copy_in, self.sources.values())

    def _count_writes(self) -> None:
        for span in self.shared_targets:
            versions.count_write(span.tensor)

    def launch(self, at: int) -> Op:
        is_staged = self.sources or self.targets
        if is_staged:
            self._copy_in()
        op: Op = self._launch(at)
        self._count_writes()
        if is_staged:
            self.last_launch = op.writes(Targets(self.targets.values()))
        return op

    def run(self, at: int) -> None:
        if is_on_other_thread():
            return self.launch(at).wait()
        if self.sources or self.targets:
            self._copy_in()
        self._count_writes()
        self._run(at)
        copy_each(Foreign.copy_out, self.targets.values())
        copy_out_ended()


_begin_collective = fallible("plans.begin-collective", Op, group=u64, **_COLLECTIVE)
create_group = fallible("plans.create-group", int, members=listed(Actor.borrowed))
group_rank = lru_cache(maxsize=256)(plain("plans.group-rank", uses_memory=False, group=u64))


def begin_collective(group: int, call: Any, at: int) -> Op:
    kind, out, x, root, op, *splits = call
    batch = Batch()
    target, source = (None if view is None or type(view) is Tensor else batch.add(view) for view in (out, x))
    written = None
    if batch.distinct:
        writes_out, reads_x, writes_x = _uses(group, kind, root)
        targets = [it for it, writes in [(target, writes_out), (source, writes_x)] if it is not None and writes]
        for foreign in targets:
            staging.require_writable(foreign)
        copy_out_ended()
        staging.require_idle(batch.distinct.values())
        batch.stage()
        if source is not None and reads_x:
            source.copy_in()
        written = Targets(targets)
    handles = out if target is None else target.handle, x if source is None else source.handle
    begun: Op = _begin_collective(group, kind, *handles, root, op, splits, at)
    return begun.writes(written)
