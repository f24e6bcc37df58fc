"""The tensors of async calls, from each call until its `wait`.

The simulator finds each use, with `watching`, and compares the contents for writes that torch never sees. A live
run only looks at the version counters.
"""

from __future__ import annotations

import ctypes
import zlib
from bisect import bisect_left, insort
from collections.abc import Iterator, Sequence
from itertools import count
from operator import attrgetter
from typing import Any, NoReturn

from rdt_native import IS_SIMULATED

from . import link, sites
from .calls import Call, Part
from .tensors import extent, is_one_run, overlap, require_storage, shown, untracked


class Hold:
    def __init__(self, call: Call, part: Part, tensor: Any, is_written: bool) -> None:
        self.call, self.part, self.tensor, self.is_written = call, part, tensor, is_written
        self.storage = tensor.untyped_storage().data_ptr()
        self.start, self.end = extent(tensor)
        self.key = self.start, next(_serials)
        self.take_fingerprint()

    def _fingerprint(self) -> int:
        tensor = self.tensor
        if not IS_SIMULATED:
            # All views of a storage have one counter, so it says nothing of a part.
            is_whole = tensor.nbytes == tensor.untyped_storage().nbytes()
            return int(tensor._version) if is_whole and not tensor.is_inference() else 0
        try:
            require_storage(tensor)
        except RuntimeError:
            return -1
        if not is_one_run(tensor):
            with untracked():
                tensor = tensor.resolve_neg().contiguous()
        return zlib.crc32((ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr()))

    def take_fingerprint(self) -> None:
        self.fingerprint = self._fingerprint()

    def check(self) -> None:
        if self._fingerprint() != self.fingerprint:
            advice = "" if IS_SIMULATED else "; `rdt-host explore` names the line"
            self.report(True, f"some line before {sites.here().places()}{advice}")

    def report(self, is_write: bool, access: str) -> NoReturn:
        use = "write" if is_write else "read"
        headline = f"rank {link.rank} {use}s a {shown([self.tensor])} between an async {self.part.name} and its wait"
        lines = [f"the {use}: {access}", f"the call: {self.call.site.after(self.part.text())}"]
        link.end_job("finding", "race", headline, lines)


class _OfStorage:
    def __init__(self) -> None:
        # In the order of their keys.
        self.holds: list[Hold] = []
        self.longest = 0


_serials = count()
_key = attrgetter("key")
# By the addresses of their storages.
_held: dict[int, _OfStorage] = {}


def is_any_held() -> bool:
    return bool(_held)


def conflicts(tensor: Any, is_written: bool) -> Iterator[Hold]:
    held = _held.get(tensor.untyped_storage().data_ptr())
    if held is None:
        return
    start, end = extent(tensor)
    first, last = (bisect_left(held.holds, (address, 0), key=_key) for address in (start - held.longest + 1, end))
    for hold in held.holds[first:last]:
        if (is_written or hold.is_written) and overlap(tensor, hold.tensor):
            yield hold


def uses(part: Part) -> list[tuple[Any, bool]]:
    """Each tensor, and whether the part writes it."""
    written = {id(tensor) for tensor in part.writes}
    return [(it, True) for it in part.writes] + [(it, False) for it in part.reads if id(it) not in written]


def add(call: Call, part: Part) -> list[Hold]:
    holds = [Hold(call, part, tensor, is_written) for tensor, is_written in uses(part) if tensor.numel()]
    for hold in holds:
        held = _held.setdefault(hold.storage, _OfStorage())
        insort(held.holds, hold, key=_key)
        held.longest = max(held.longest, hold.end - hold.start)
    return holds


def remove(holds: Sequence[Hold]) -> None:
    for hold in holds:
        held = _held[hold.storage].holds
        del held[bisect_left(held, hold.key, key=_key)]
        if not held:
            del _held[hold.storage]


def check_before_write(tensors: Sequence[Any]) -> Sequence[Hold]:
    """Before a call writes them. Gives the holds that need a new fingerprint afterwards."""
    if not IS_SIMULATED or not _held:
        return ()
    touched = dict.fromkeys(hold for tensor in tensors for hold in conflicts(tensor, True))
    for hold in touched:
        hold.check()
    return list(touched)
