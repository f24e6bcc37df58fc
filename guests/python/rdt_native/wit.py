"""Stands for `rdt._wit` in a native actor. `rdt/_wit.pyi` describes it."""

# ruff: noqa: F401
from typing import Any

from . import hooks
from .actors import (
    InvokeOptions,
    SpawnOptions,
    WorkerOptions,
    accept,
    answer,
    defer,
    invoke,
    invoke_many,
    lookup,
    next_event,
    num_returns,
    restart,
    spawn,
    start_workers,
    submit,
    take_arguments,
    take_cancelled,
)
from .calls import Error, fallible, plain, same, unanswered
from .codec import f64, flag, listed, row, text, u32, u64
from .files import Input, Model, Output, OutputFile, save
from .manual import (
    AllocateOptions,
    Gate,
    Stream,
    allocate,
    allocate_manual,
    create_signal,
    expose,
    free_now,
    free_signal,
    freeze_worker,
    kill_worker,
    name_site,
    notification,
    poll_signal,
    restart_worker,
    resume_worker,
    signal_reached,
)
from .objects import Actor, FetchOptions, Op, PutOptions, Ref, Value, bundle, pack, put, tensors
from .ops import now, wait, wait_watched
from .plans import Plan, begin_collective, create_group, group_rank
from .tensors import Tensor


def attach(sdk: object) -> None:
    hooks.sdk = sdk


def _fact(function: str, read: Any = None, /, **parameters: Any) -> Any:
    return plain(function, read, uses_memory=False, **parameters)


explain_trap = _fact("errors.explain-trap", message=text)

_slice_each = fallible(
    "tensors.slice-each", Tensor.each, slices=listed(row(view=Tensor.borrowed, axis=u32, start=u64, stop=u64))
)
checksum_each = fallible("tensors.checksum-each", same, views=tensors)
memory_used = _fact("tensors.memory-used")
memory_limit = _fact("tensors.memory-limit")
compute = fallible("tensors.compute", nanoseconds=u64)


def slice_each(views: list[Tensor], axes: list[int], starts: list[int], stops: list[int]) -> Any:
    return _slice_each(list(zip(views, axes, starts, stops, strict=True)))


freed = fallible("objects.freed", Op, uses_memory=False, view=Tensor.borrowed)
watch = unanswered("ops.watch", op=Op.borrowed, token=u64)
unwatch = unanswered("ops.unwatch", op=Op.borrowed)
timer = fallible("ops.timer", Op, uses_memory=False, nanoseconds=u64)
synchronize = fallible("ops.synchronize", Op)

arguments = _fact("context.arguments")
seed = _fact("context.seed")
device = _fact("context.device")
worker_device = _fact("context.worker-device", worker=u32)
node_count = _fact("context.node-count")
device_count = _fact("context.device-count")
node = _fact("context.node")
worker_node = _fact("context.worker-node", worker=u32)
worker_transports = _fact("context.worker-transports", worker=u32)
transport_between = _fact("context.transport-between", source=u32, receiver=u32)
check_transport = fallible("context.check-transport", uses_memory=False, transport=text)
restart_count = _fact("context.restart-count")
actor_name = _fact("context.actor-name")
this_actor = _fact("context.this-actor", Actor.if_any)
cancelled = _fact("context.cancelled")

set_result = fallible("report.set-result", uses_memory=False, key=text, json=text)
observe = fallible("report.observe", uses_memory=False, metric=text, unit=text, amount=f64)
progress = _fact("report.progress", done=u64, total=u64)
note = fallible("report.note", uses_memory=False, text=text)
sometimes = fallible("report.sometimes", uses_memory=False, name=text, condition=flag)
