"""A small, blocking all-reduce through shared memory, when nothing else is under way.

It takes a few microseconds if all members come at once, which is less than making its call, its part and its work.
"""

from __future__ import annotations

import ctypes
from typing import Any, NamedTuple

import torch

from . import async_calls, forms, link, progress, shm_collectives, sites, threads, tracing, work
from .calls import Call, Group
from .shm_channel import SMALL_BYTES

_MOST_KNOWN = 256


class _Known(NamedTuple):
    text: str
    identity: object
    combine: Any


_known: dict[tuple[object, ...], _Known | None] = {}


def _learn(group: Group, tensor: Any, op: Any) -> _Known | None:
    part = forms.all_reduce(group, tensor, op)
    assert group.shm is not None and part.reduction is not None
    if part.size > SMALL_BYTES or part.dtype != tensor.dtype or not shm_collectives.supports(group.shm, part):
        return None
    return _Known(part.text(), part.identity(), part.reduction.combine_in_shm)


def all_reduce(group: Group, tensor: Any, op: Any) -> bool:
    """Whether it has made the call."""
    shm = group.shm
    if shm is None or type(tensor) is not torch.Tensor or tracing.is_on or torch.autograd.profiler._is_profiler_enabled:
        return False
    if not (tensor.is_cpu and tensor.layout is torch.strided and tensor.is_contiguous()) or tensor.is_neg():
        return False
    key = group, tensor.dtype, tensor.shape, op.op
    if key not in _known:
        if len(_known) >= _MOST_KNOWN:
            _known.clear()
        _known[key] = _learn(group, tensor, op)
    known, size, address = _known.get(key), tensor.nbytes, tensor.data_ptr()
    if known is None or tensor.untyped_storage().nbytes() < tensor.storage_offset() * tensor.itemsize + size:
        return False
    link.require_open()
    threads.note_caller()
    with progress.lock:
        if group.unfinished or group.failure or group.why_broken() or async_calls.has_any():
            return False
        site = sites.here()
        work.last_call = known.text, site
        number, phase = group.begin_collective(site), shm.take_phases(1)
        signature = hash((number, known.identity))
        ctypes.memmove(shm.buffers[phase & 1][shm.rank].address, address, size)
        shm.post(phase, signature)
        if shm.spin(phase) and shm.is_agreed(phase, signature):
            result = shm_collectives.reduce_small(shm, phase, known.combine, tensor.dtype, tensor.numel())
            ctypes.memmove(address, result.address, size)
            shm.phases_ended = phase
            return True
        part = forms.all_reduce(group, tensor, op)
        part.number, part.posted_phase = number, phase
        call = Call(group, [part], [tensor])
        progress.submit(call)
    work.Work(call, group).wait()
    return True
