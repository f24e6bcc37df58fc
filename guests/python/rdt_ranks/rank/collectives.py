"""One collective, on the host's group or through shared memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from rdt_native import plans
from rdt_native.calls import is_kind
from rdt_native.objects import Op

from ..reports import Dependency
from . import link, shm_collectives, staging
from .calls import Call, Group, Mismatched, Steps
from .copying import Copying
from .reductions import Reduction
from .tensors import dtype_name, shown

_IN_PLACE = "all_reduce", "broadcast", "reduce"
_UNNAMED_SITE = 0


class Collective(Copying):
    """`kind` is the host's. The tensors that it reads are joined into one, and so are those that it writes."""

    is_collective = True
    root: int | None = None
    reduction: Reduction | None = None
    # For `all_to_all`: the elements that come from each member, and those that go to each.
    splits: tuple[list[int], list[int]] = [], []
    # Whether the members' tensors may differ in size.
    is_uneven = False
    mismatch = ""
    # If `fast_path` has begun it.
    posted_phase = 0

    def __init__(self, name: str, kind: str, group: Group, reads: Sequence[Any], writes: Sequence[Any]) -> None:
        self.name, self.kind, self.group = name, kind, group
        self.use(reads, writes)
        # What is the same at every member, unless it is uneven.
        self.own = (writes if name in ("scatter", "reduce_scatter") else reads) or writes
        self.dtype = self.own[0].dtype if self.own else torch.uint8
        for tensor in *reads, *writes:
            if tensor.dtype != self.dtype:
                raise ValueError(f"the tensors of {name} must have one dtype, and not {self.dtype} and {tensor.dtype}")
        self.elements = _elements(self.own)
        self.size = self.elements * self.dtype.itemsize

    def identity(self) -> object:
        """Its hash is the same in every rank's process."""
        return (
            self.kind,
            dtype_name(self.dtype),
            self.size,
            self.reduction.name if self.reduction else "",
            self.root or 0,
        )

    def _options(self) -> str:
        root = "" if self.root is None else f", root={self.group.members[self.root]}"
        return root + ("" if self.reduction is None else f", op={self.reduction.name}")

    def text(self) -> str:
        splits = f", sending {self.splits[1]}, receiving {self.splits[0]}" if self.is_uneven and self.splits[0] else ""
        return self.group.after(f"{self.name}({shown(self.own) if self.own else ''}{self._options()}{splits})")

    def need(self, call: Call) -> Dependency:
        size = "" if self.is_uneven or self.name == "all_to_all" else self.elements
        signature = f"{self.name} {dtype_name(self.dtype)} {size}{self._options()}"
        # Members that differ in this wait in different places, so neither the channel nor the host sees it.
        signature += f" {bool(self.group.shm and shm_collectives.supports(self.group.shm, self))}"
        text, through = call.site.after(self.text()), getattr(call.site.through, "co_name", "")
        return Dependency(text, self.group.number, self.number, signature, self.mismatch, through)

    def run(self, call: Call) -> Steps:
        group = self.group
        if not self.posted_phase:
            self.number = group.begin_collective(call.site if self.root is None else None)
        if cause := group.failure or group.why_broken():
            raise torch.distributed.DistBackendError(cause)
        try:
            if group.shm and shm_collectives.supports(group.shm, self):
                yield from shm_collectives.run(group.shm, self)
            else:
                yield from self._on_host()
        except Mismatched:
            raise
        except Exception as error:
            # The members may no longer agree on how many collectives they have made.
            group.failure = f"an earlier {call.site.after(self.text())} has failed: {error}"
            group.give_up(f"rank {link.rank}'s {call.site.after(self.text())} has failed: {error}")
            raise

    def _on_host(self) -> Steps:
        kind, reduction, memory = self.kind, self.reduction, staging.memory_for(self.own)
        x = out = None
        if kind != "barrier":
            x = staging.take(self.dtype, self.elements if kind in _IN_PLACE else _elements(self.reads), memory)
            self.copy_in(x, self.reads)
        if reduction is not None and x is not None:
            self.on_stream(reduction.before, x, self)
            if reduction.is_bitwise:
                kind = "all_gather"
                out = staging.take(self.dtype, _elements(self.reads) * self.group.size, memory)
        if kind not in (*_IN_PLACE, "barrier") and out is None:
            out = staging.take(self.dtype, _elements(self.writes), memory)
        code = reduction and reduction.code_unseen_by_host(self.dtype)
        comparison = [self._compare_ops(code, memory)] if code else []
        yield from self._await([*comparison, self._launch(kind, out, x)])
        landed = out or x
        if landed is not None and self.writes:
            if reduction is not None:
                self.on_stream(reduction.after, landed, self)
            self.copy_out(landed, self.writes)
        for used in filter(None, (x, out)):
            staging.give_back(used)

    def _launch(self, kind: str, out: staging.Staging | None, x: staging.Staging | None) -> Op:
        # A dtype that the host does not know goes as bytes.
        scale = 1 if x is None or x.handle.dtype() != "U8" else self.dtype.itemsize
        splits = [[count * scale for count in counts] for counts in self.splits]
        op = self.reduction.for_host(self.dtype) if self.reduction else "sum"
        views = out and out.handle, x and x.handle
        return plans.begin_collective(self.group.number, (kind, *views, self.root or 0, op, *splits), _UNNAMED_SITE)

    def _compare_ops(self, code: int, memory: str | None) -> Op:
        """A call that no script is likely to make, and that differs in size among members whose ops differ."""
        x = staging.take(torch.float8_e5m2fnuz, code, memory)
        return plans.begin_collective(self.group.number, ("broadcast", None, x.handle, 0, "sum", [], []), _UNNAMED_SITE)

    def _await(self, launches: list[Op]) -> Steps:
        try:
            for launch in launches:
                yield launch
                launch.status()
        except TimeoutError:
            for launch in launches:
                launch.abort()
            raise
        except Exception as error:
            if not is_kind(error, "mismatch"):
                raise
            self.mismatch = str(error).partition(";")[0]
            raise Mismatched from None


def _elements(tensors: Sequence[Any]) -> int:
    return sum([tensor.numel() for tensor in tensors])
