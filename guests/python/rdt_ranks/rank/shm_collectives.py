"""The collectives that ranks of one machine make through shared memory, in a live run.

A host call costs two changes of process, which is many times all the rest of a small collective. A large all-reduce
would also copy each tensor to the pool and back, where here the members read each other's own tensors.
"""

from __future__ import annotations

import ctypes
import mmap
import struct
from functools import lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import torch

from . import link, remote_memory
from .calls import Mismatched, Phase, Steps
from .shm_channel import SMALL_BYTES, ShmChannel
from .tensors import HostBytes, is_one_run, require_storage, untracked

if TYPE_CHECKING:
    from .collectives import Collective

_CHUNK_BYTES = 256 << 10
# A member's process, and the address of its tensor there.
_PLACE = struct.Struct("qQ")
_Bytes = ctypes.c_char * _CHUNK_BYTES
_result, _incoming = (HostBytes(memoryview(mmap.mmap(-1, _CHUNK_BYTES, mmap.MAP_PRIVATE))) for _ in range(2))


def supports(shm: ShmChannel, part: Collective) -> bool:
    """Every member must come to the same answer."""
    is_small = part.size <= SMALL_BYTES
    if part.kind != "all_reduce":
        return is_small and part.kind in ("barrier", "broadcast", "all_gather")
    has_op = part.reduction is not None and part.reduction.combine_in_shm is not None
    return has_op and part.group.size > 1 and (is_small or (remote_memory.is_allowed and part.stream is None))


def run(shm: ShmChannel, part: Collective) -> Steps:
    if part.size > SMALL_BYTES:
        yield from _all_reduce_in_place(shm, part)
        return
    phase = part.posted_phase or shm.take_phases(1)
    if not part.posted_phase:
        yield from _wait(shm, phase)
        part.copy_in(shm.buffers[phase & 1][shm.rank], part.reads)
        shm.post(phase, _signature(part))
    yield from _wait(shm, phase)
    _require_agreement(shm, phase, _signature(part), part)
    slots = shm.buffers[phase & 1]
    if part.reduction is not None:
        part.copy_out(reduce_small(shm, phase, part.reduction.combine_in_shm, part.dtype, part.elements), part.writes)
    elif part.root is not None:
        part.copy_out(slots[part.root], part.writes)
    else:
        joined = bytearray().join([slot.data[: part.size] for slot in slots])
        part.copy_out(HostBytes(memoryview(joined)), part.writes)
    shm.phases_ended = phase


def _wait(shm: ShmChannel, phase: int) -> Steps:
    if shm.is_awaited and shm.phase_posted == phase:
        shm.spin(phase)
    while not shm.is_ready(phase):
        yield Phase(shm, phase)


def _signature(part: Collective) -> int:
    return hash((part.number, part.identity()))


def _require_agreement(shm: ShmChannel, phase: int, signature: int, part: Collective) -> None:
    if not shm.is_agreed(phase, signature):
        part.mismatch = "their earlier calls differ"
        raise Mismatched


def reduce_small(shm: ShmChannel, phase: int, combine: Any, dtype: torch.dtype, elements: int) -> HostBytes:
    """In the order of the ranks, as the host does it."""
    if elements:
        result, total, *others = _small_views(shm, phase & 1, dtype, elements)
        with torch._C._DisableTorchDispatch():
            for other in others:
                total = combine(total, other, out=result)
    return _result


@lru_cache(maxsize=256)
def _small_views(shm: ShmChannel, parity: int, dtype: torch.dtype, elements: int) -> list[Any]:
    with untracked(), torch.inference_mode(False):
        return [torch.frombuffer(it.data, dtype=dtype, count=elements) for it in (_result, *shm.buffers[parity])]


def _all_reduce_in_place(shm: ShmChannel, part: Collective) -> Steps:
    """Each member reduces one share of the tensor, reading the others' own tensors, and then reads their shares."""
    first = shm.take_phases(4)
    yield from _wait(shm, first)
    [tensor] = part.writes
    require_storage(tensor)
    is_dense = is_one_run(tensor)
    if is_dense:
        # It keeps the storage, even if the script gives the tensor another.
        dense = tensor.data
    else:
        with untracked():
            dense = tensor.resolve_neg().contiguous()
    address, members = dense.data_ptr(), part.group.size
    bounds = [part.elements * member // members * part.dtype.itemsize for member in range(members + 1)]
    _PLACE.pack_into(shm.buffers[first & 1][shm.rank].data, 0, link.pid, address)
    yield from _synchronize(shm, first, part, dense, address)
    places = [_PLACE.unpack_from(slot.data) for slot in shm.buffers[first & 1]]
    shm.phases_ended = first
    _reduce_share(part, places, shm.rank, bounds[shm.rank], bounds[shm.rank + 1])
    yield from _synchronize(shm, first + 1, part, dense, address)
    shm.phases_ended = first + 1
    for member, ((pid, its_address), (start, end)) in enumerate(zip(places, pairwise(bounds), strict=True)):
        if member != shm.rank:
            remote_memory.read(pid, address + start, its_address + start, end - start)
    # A member that gives the call up may change its tensor. So the first of these phases says that a member has read
    # all, and the second that it had not given up by the time that all had.
    for phase in first + 2, first + 3:
        yield from _synchronize(shm, phase, part, dense, address)
        shm.phases_ended = phase
    if not is_dense:
        require_storage(tensor)
        with untracked(), torch.inference_mode():
            tensor.data.copy_(dense)


def _synchronize(shm: ShmChannel, phase: int, part: Collective, dense: Any, address: int) -> Steps:
    signature = _signature(part)
    shm.post(phase, signature)
    yield from _wait(shm, phase)
    _require_agreement(shm, phase, signature, part)
    if dense.data_ptr() != address:
        raise RuntimeError("the storage of a tensor has been freed or resized under its all_reduce")


def _reduce_share(part: Collective, places: list[tuple[int, int]], rank: int, start: int, end: int) -> None:
    """In the order of the ranks, and in chunks that stay in the cache."""
    assert part.reduction is not None
    combine, dtype = part.reduction.combine_in_shm, part.dtype
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        for offset in range(start, end, _CHUNK_BYTES):
            size = min(_CHUNK_BYTES, end - offset)
            count, (partial, incoming) = size // dtype.itemsize, _chunk_views(dtype, size)
            # Unlike a view, it can be written whatever autograd thinks of the tensor.
            own = torch.frombuffer(_Bytes.from_address(places[rank][1] + offset), dtype=dtype, count=count)
            total = None
            for member, (pid, address) in enumerate(places):
                operand = own
                if member != rank:
                    operand = partial if total is None else incoming
                    remote_memory.read(pid, operand.data_ptr(), address + offset, size)
                is_last = member == len(places) - 1
                total = operand if total is None else combine(total, operand, out=own if is_last else partial)


@lru_cache(maxsize=256)
def _chunk_views(dtype: torch.dtype, size: int) -> list[Any]:
    with untracked(), torch.inference_mode(False):
        return [torch.frombuffer(it.data[:size], dtype=dtype) for it in (_result, _incoming)]
