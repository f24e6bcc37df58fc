"""A call of torch.distributed, and the group that it is on."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Sequence
from itertools import count
from typing import Any, NamedTuple

import torch
from rdt_native import IS_SIMULATED
from rdt_native.objects import Op

from ..reports import Dependency
from . import link, sites
from .shm_channel import ShmChannel

DEFAULT_LABEL = "the default group"
_LINES_KEPT = 32
_serials = count()


class Phase(NamedTuple):
    shm: ShmChannel
    number: int


class Mismatched(Exception):
    """The part can never end. The driver will say why, once it has heard from the other members."""


Steps = Generator[Op | Phase, None, None]
"""It yields each thing that it waits for, and goes on when that has ended."""


def asks_for_gloo(backend: str) -> bool:
    return backend == "gloo" or "cpu:gloo" in backend.split(",")


class Group:
    def __init__(self, number: int, label: str, members: list[int], backend: str, timeout: float) -> None:
        self.number, self.label, self.members = number, label, members
        self.rank, self.size = members.index(link.rank), len(members)
        self.backend, self.is_gloo, self.timeout = backend, asks_for_gloo(backend), timeout
        self.follows_nccl = IS_SIMULATED and not self.is_gloo
        self.shm: ShmChannel | None = None
        self.collectives_begun = 0
        # The numbers and sites of the last collectives that have no root.
        self.lines: deque[tuple[int, sites.Site]] = deque(maxlen=_LINES_KEPT)
        # The calls that have yet to begin, and all that have yet to end. Both are in the order that they were made.
        self.queue: deque[Call] = deque()
        self.unfinished: dict[Call, None] = {}
        # Why it takes no more collectives.
        self.failure = ""
        self.is_closed = False
        # Its collectives with a lower serial have ended, whether or not the script has waited for each.
        self.ended_before = -1

    def begin_collective(self, site: sites.Site | None) -> int:
        """Gives its number. It has a site unless it has a root, whose line is often another than the others'."""
        if site is not None:
            self.lines.append((self.collectives_begun, site))
        self.collectives_begun += 1
        return self.collectives_begun - 1

    def why_broken(self) -> str:
        """Why another rank is known to keep its collectives from ending, if one is."""
        lost = link.lost.keys() & self.members if link.lost else ()
        return f"rank {min(lost)} was lost: {link.lost[min(lost)]}" if lost else link.broken.get(self.number, "")

    def give_up(self, cause: str) -> None:
        """Has the other members' calls fail too, since they might otherwise wait for this rank until they time out."""
        if not self.why_broken():
            link.broken[self.number] = cause
            link.tell("give_up", self.number, cause)

    def close(self, cause: str) -> None:
        self.failure, self.is_closed = cause, True
        self.lines.clear()

    def after(self, what: str) -> str:
        return what if self.label == DEFAULT_LABEL else f"{what} on {self.label}"


class Part:
    """One collective, send, receive or request."""

    name = ""
    is_collective = False
    reads: Sequence[Any] = ()
    writes: Sequence[Any] = ()
    # Among its group's collectives, or among the requests to the driver.
    number = 0

    def run(self, call: Call) -> Steps:
        raise NotImplementedError

    def text(self) -> str:
        raise NotImplementedError

    def need(self, call: Call) -> Dependency | None:
        """There is none while it only waits for bytes to move."""
        raise NotImplementedError


class Request(Part):
    """One that the driver answers."""

    is_open = False
    answer: Any = None

    def __init__(self, kind: str, arguments: Sequence[object], text: str, store: str | None = None) -> None:
        self.name, self.arguments, self.description, self.store = kind, arguments, text, store

    def run(self, call: Call) -> Steps:
        return self.ask(self.name, self.arguments, self.store)

    def ask(self, kind: str, arguments: Sequence[object], store: str | None = None) -> Steps:
        self.number, op = link.ask(kind, *arguments, store=store)
        del arguments
        self.is_open = True
        try:
            yield op
        except TimeoutError:
            link.tell("withdraw", self.number)
            raise
        finally:
            self.is_open = False
        self.answer = link.answer_of(op)

    def text(self) -> str:
        return self.description

    def need(self, call: Call) -> Dependency | None:
        return Dependency(call.site.after(self.text()), None, self.number) if self.is_open else None


class Call:
    """Its parts begin together. There are several in a batch or a coalesced collective."""

    is_done = False
    error: Exception | None = None
    # The calls that must end before it begins.
    after: Sequence[Call] = ()
    # Whether NCCL's rules alone put any of them there.
    is_held_by_order = False
    # When the script made it, in a run that is traced.
    made_at = 0
    profiled: Any = None
    future: Any = None
    # Whether its value is its result's tensors stacked as one.
    is_stacked = False

    def __init__(self, group: Group | None, parts: Sequence[Part], result: list[Any]) -> None:
        self.group, self.parts, self.result = group, parts, result
        self.is_collective = any([part.is_collective for part in parts])
        self.serial, self.site = next(_serials), sites.here()
        # The steps of each part that has begun and has not ended.
        self.running: dict[Part, Steps] = {}

    def value(self) -> list[Any]:
        return [torch.stack(self.result)] if self.is_stacked else self.result

    def what(self) -> str:
        what = self.parts[0].text() if self.parts else "an empty batch"
        more = f" and {len(self.parts) - 1} more" if len(self.parts) > 1 else ""
        return what + more

    def text(self) -> str:
        return self.site.after(self.what())
