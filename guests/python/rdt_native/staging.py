"""Other libraries' tensors as the targets of fetches and launches.

A tensor that is not shared gets its bytes from its staging, once its op has ended well. Until then it is left alone.
"""

from __future__ import annotations

import weakref
from bisect import bisect_left, insort
from collections.abc import Iterable
from typing import Any

from . import pools, versions
from .calls import refusal
from .copies import copy_each
from .foreign import Batch, Foreign, Layout, width_of
from .tensors import Tensor

# For each ref, so many gets that have timed out can be taken up where they are.
_MOST_PARKED = 4

Run = tuple[int, int]


class _Stagings(list[tuple[Any, Any]]):
    """The handle and the staging of each staged target of a get that has timed out."""


# By the places of the targets. They last while a ref keeps them.
Parked = dict[tuple[object, ...], _Stagings]
_parked: weakref.WeakValueDictionary[tuple[object, ...], _Stagings] = weakref.WeakValueDictionary()
# The addresses that are still to be written from a staging. They are in order, and none overlap.
_busy: list[Run] = []


def _runs(layout: Layout) -> list[Run]:
    """Addresses that a view is sure to cover. Of one with gaps, those are only its first and last elements."""
    if 0 in layout.shape:
        return []
    start, width = layout.storage + layout.offset, width_of(layout.dtype)
    if layout.strides is None:
        return [(start, start + width)]
    extent = pools.extent(layout.shape, layout.strides)
    end = start + extent * width
    return [(start, end)] if extent <= layout.elements() else [(start, start + width), (end - width, end)]


def _merged(runs: list[Run]) -> list[Run]:
    merged: list[Run] = []
    for start, end in sorted(runs):
        if merged and start < merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def require_idle(used: Iterable[Foreign]) -> None:
    for foreign in used if _busy else ():
        for start, end in _runs(foreign.layout):
            before = bisect_left(_busy, (end, 0))
            if before and _busy[before - 1][1] > start:
                shown = foreign.layout.shown()
                raise refusal("busy", f"a fetch or a launch is still to write bytes of this {shown}; wait for it first")


def require_writable(target: Foreign) -> None:
    layout = target.layout
    if not target.library.is_writable(target.tensor):
        raise refusal("invalid", f"this {layout.shown()} is read-only, so it cannot be a target; give a copy")
    if layout.strides is not None and pools.extent(layout.shape, layout.strides) < layout.elements():
        raise refusal("overlap", f"elements of this {layout.shown()} share places, so it cannot be a target")


class Targets:
    def __init__(self, written: Iterable[Foreign]) -> None:
        written = dict.fromkeys(written)
        self.staged = [foreign for foreign in written if foreign.staging is not None]
        self.spans = list(dict.fromkeys(foreign.span for foreign in written if foreign.span is not None))
        self.runs = [run for foreign in self.staged for run in _runs(foreign.layout)]
        self.claimed: list[Run] = []
        # By which the host says that their op has ended, and what copying to them has then raised.
        self.token = -1
        self.failure: Exception | None = None
        # For a fetch: the host's tensor for each target, and what was given unless it was one of those.
        self.handles: list[Any] = []
        self.given: list[object] = []
        self.key: tuple[object, ...] = ()
        self.parked: Parked = {}

    def count_writes(self) -> None:
        """So that autograd knows, as after any other write in place."""
        for span in self.spans:
            versions.count_write(span.tensor)

    def claim(self) -> None:
        self.claimed = _merged(self.runs)
        for run in self.claimed:
            insort(_busy, run)

    def unclaim(self) -> None:
        while self.claimed:
            del _busy[bisect_left(_busy, self.claimed.pop())]

    def copy_out(self) -> None:
        copy_each(Foreign.copy_out, self.staged)

    def park(self) -> None:
        """The host keeps the fetch for the next one into the very same tensors."""
        if self.staged:
            self.parked[self.key] = _parked[self.key] = _Stagings((it.handle, it.staging) for it in self.staged)
        if len(self.parked) > _MOST_PARKED:
            del self.parked[next(iter(self.parked))]
        for span in self.spans:
            span.parked = versions.of(span.tensor)


def targets_of_fetch(views: list[Any], parked: Parked) -> Targets:
    batch = Batch()
    each = [None if type(view) is Tensor else batch.add(view) for view in views]
    written = list(batch.distinct.values())
    for foreign in written:
        require_writable(foreign)
    require_idle(written)
    unshared = [foreign for foreign in written if foreign.handle is None]
    key = tuple(foreign.layout for foreign in unshared)
    if stagings := _parked.pop(key, None):
        for foreign, kept in zip(unshared, stagings, strict=True):
            foreign.handle, foreign.staging = kept
        stagings.clear()
    else:
        batch.stage()
    targets = Targets(written)
    if len(unshared) > 1 and len(_merged(targets.runs)) < len(targets.runs):
        raise refusal("overlap", "two of the fetch's targets share bytes")
    for span in targets.spans:
        if span.parked is not None and span.parked != versions.of(span.tensor):
            span.tensor.wrote()
        span.parked = None
    targets.key, targets.parked = key, parked
    targets.handles = [view if it is None else it.handle for view, it in zip(views, each, strict=True)]
    targets.given = [None if it is None else view for view, it in zip(views, each, strict=True)]
    return targets
