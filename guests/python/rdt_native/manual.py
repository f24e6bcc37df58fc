"""The host's manual level, and its faults."""

from typing import Any

from .calls import Resource, fallible, own, plain, same
from .codec import octets, optional, text, u32, u64
from .objects import Actor, Op
from .tensors import Tensor, shape_of

_view, _actor = Tensor.borrowed, Actor.borrowed


class AllocateOptions(Resource, kind="tensors.allocate-options"):
    __slots__ = ()
    new = staticmethod(plain("tensors.[constructor]allocate-options", lambda it: AllocateOptions(it)))
    memory = plain("tensors.[method]allocate-options.memory", self=own, memory=text)


class Gate(Resource, kind="faults.gate"):
    __slots__ = ()
    close = staticmethod(fallible("faults.[static]gate.close", lambda it: Gate(it)))
    open = plain("faults.[method]gate.open", self=own)


def _step(name: str, read: Any = None, /, **parameters: Any) -> Any:
    return fallible(f"manual.[method]stream.{name}", read, self=own, **parameters)


class Stream(Resource, kind="manual.stream"):
    __slots__ = ()
    create = staticmethod(fallible("manual.[static]stream.create", lambda it: Stream(it)))
    fill = _step("fill", view=_view, seed=u64, offset=u64, at=u32)
    write = _step("write", view=_view, data=octets, at=u32)
    copy = _step("copy", source=_view, target=_view, at=u32)
    compute = _step("compute", nanoseconds=u64)
    matches = _step("matches", same, view=_view, seed=u64, offset=u64, at=u32)
    checksum = _step("checksum", same, view=_view, at=u32)
    read = _step("read", same, view=_view, at=u32)
    send = _step("send", view=_view, peer=_actor, at=u32)
    recv = _step("recv", view=_view, peer=_actor, at=u32)
    read_remote = _step("read-remote", view=_view, owner=_actor, key=u64, offset=u64, at=u32)
    write_remote = _step("write-remote", view=_view, owner=_actor, key=u64, offset=u64, notify=optional(octets), at=u32)
    read_speculatively = _step("read-speculatively", view=_view, owner=_actor, key=u64, offset=u64, at=u32)
    set_signal = _step("set-signal", owner=_actor, key=u64, value=u64, at=u32)
    add_to_signal = _step("add-to-signal", owner=_actor, key=u64, amount=u64, at=u32)
    record = _step("record", Op)
    wait = _step("wait", event=Op.borrowed)
    synchronize = _step("synchronize")
    gate = _step("gate", Gate)


_ALLOCATION: dict[str, Any] = {"dtype": text, "shape": shape_of, "options": optional(AllocateOptions.borrowed)}
allocate = fallible("tensors.allocate", Tensor, **_ALLOCATION)
allocate_manual = fallible("manual.allocate", Tensor, **_ALLOCATION)
name_site = fallible("manual.name-site", same, uses_memory=False, place=text)
free_now = fallible("manual.free-now", view=_view, at=u32)
expose = fallible("manual.expose", same, view=_view, at=u32)
notification = fallible("manual.notification", Op)
create_signal = fallible("manual.create-signal", same, at=u32)
poll_signal = fallible("manual.poll-signal", same, key=u64)
signal_reached = fallible("manual.signal-reached", Op, key=u64, value=u64, at=u32)
free_signal = fallible("manual.free-signal", key=u64)

kill_worker = fallible("faults.kill-worker", Op, index=u32)
freeze_worker = fallible("faults.freeze-worker", Op, index=u32)
resume_worker = fallible("faults.resume-worker", Op, index=u32)
restart_worker = fallible("faults.restart-worker", Op, index=u32)
