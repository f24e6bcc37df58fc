"""torch's reduce ops as the host's, with what is done before and after for those that the host lacks."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch.distributed import ReduceOp

from .tensors import Bytes, untracked

if TYPE_CHECKING:
    from .collectives import Collective

_NAMES = {int(op): name.lower() for name, op in ReduceOp.RedOpType.__members__.items()}
_COMBINE = {
    "sum": torch.add,
    "product": torch.mul,
    "min": torch.minimum,
    "max": torch.maximum,
    "band": torch.bitwise_and,
    "bor": torch.bitwise_or,
    "bxor": torch.bitwise_xor,
}
# The host accumulates narrower floats in `F32`.
_IN_SHM = {torch.float32, torch.float64, torch.int32, torch.int64}


class Reduction:
    def __init__(self, op: Any, dtype: torch.dtype) -> None:
        self.code = int(getattr(op, "op", op))
        self.name: str = _NAMES[self.code]
        self.is_bitwise = self.name in ("band", "bor", "bxor")
        self.combine_in_shm: Any = _COMBINE.get(self.name) if dtype in _IN_SHM else None
        self.factor = op.__getstate__()[1] if self.name == "premul_sum" else None
        if self.is_bitwise and dtype.is_floating_point:
            raise ValueError(f"cannot use ReduceOp.{self.name.upper()} with non-integral dtype {dtype}")
        if self.factor is not None and not dtype.is_floating_point:
            raise ValueError(f"cannot use ReduceOp.PREMUL_SUM with {dtype}")
        if self.name == "avg" and dtype in (torch.bool, torch.uint16, torch.uint32, torch.uint64):
            raise ValueError(f"cannot use ReduceOp.AVG with {dtype}")

    def for_host(self, dtype: torch.dtype) -> str:
        if self.name in ("min", "max") or (self.name == "avg" and dtype.is_floating_point):
            return self.name
        return "prod" if self.name == "product" else "sum"

    def code_unseen_by_host(self, dtype: torch.dtype) -> int:
        """It is 0 for an op that the host has."""
        return self.code if self.for_host(dtype) == "sum" else 0

    def before(self, ours: Bytes, part: Collective) -> None:
        if self.factor is not None and ours.size:
            with untracked():
                ours.flat().view(part.dtype).mul_(self.factor)

    def after(self, ours: Bytes, part: Collective) -> None:
        """Leaves this member's result at the start. For a bitwise op, every member's operand has been gathered."""
        is_rounded = self.name == "avg" and not part.dtype.is_floating_point
        if not (self.is_bitwise or is_rounded) or not ours.size:
            return
        with untracked():
            values = ours.flat().view(part.dtype)
            if is_rounded:
                values.div_(part.group.size, rounding_mode="trunc")
                return
            first, *others = values.view(part.group.size, -1)
            for other in others:
                _COMBINE[self.name](first, other, out=first)
            if part.kind == "reduce_scatter":
                values[: part.elements] = first.view(part.group.size, -1)[part.group.rank].clone()
