"""Drawing the cases of one seed. `tests/guests/scenarios/src/program/numerics.rs` reads their words."""

from collections.abc import Iterable, Sequence
from itertools import permutations, product
from typing import TypeVar

import numpy as np
import torch

import reference
from arrays import FLOATS, INTEGERS, Array, Bits, size_of

T = TypeVar("T")

MEMBERS = 5
# The guest's placements, by number.
PLACEMENTS = ALIGNED, SHIFTED, ODD, INSET, TRANSPOSED = range(5)
REDUCING = ("all_reduce", "reduce", "reduce_scatter")
MOVING = ("broadcast", "all_gather", "gather", "scatter", "all_to_all")
OPS = ("sum", "prod", "min", "max", "avg")
DTYPES = (*FLOATS, *INTEGERS)
# From this size on, the host cuts a collective into waves and blocks.
LARGE_BYTES = 8 << 20
# A transposed tensor has a run for each element, which the simulator pays for.
MOST_TRANSPOSED = 1 << 17


def listed(numbers: Iterable[int]) -> str:
    return ",".join(map(str, numbers))


def cut(whole: Bits, rows: Array) -> list[Bits]:
    return [Bits(whole.dtype, part) for part in np.split(whole.array, np.cumsum(rows)[:-1])]


def joined(parts: Sequence[Bits]) -> Bits:
    return Bits(parts[0].dtype, np.concatenate([part.array for part in parts]))


class Cases:
    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.words: dict[str, str] = {}
        self.before: dict[str, Bits] = {}
        self.after: dict[str, Bits] = {}
        self.name = ""

        for source, target in permutations(FLOATS, 2):
            for kind in ("cast", "fetch", "recv"):
                self.cast(kind, source, target)
        for dtype, block in product(("F32", "BF16", "F16"), [(128, 128), (1, 128), None]):
            self.scaling(dtype, block or (self.between(1, 40), self.between(1, 200)))
        for kind, dtype, op in product(REDUCING, DTYPES, OPS):
            if op != "avg" or dtype in FLOATS:
                self.collective(kind, dtype, op)
        for kind, dtype in product(MOVING, DTYPES):
            self.collective(kind, dtype, "sum")
        for kind in (self.pick(REDUCING), self.pick(MOVING)):
            self.collective(kind, self.pick(list(FLOATS)), self.pick(OPS), is_large=True)
        for planned in range(2):
            self.begin("barrier", self.between(1, MEMBERS), root=0, planned=planned)

    def between(self, least: int, most: int) -> int:
        return int(self.random.integers(least, most + 1))

    def pick(self, choices: Sequence[T]) -> T:
        return choices[self.between(0, len(choices) - 1)]

    def begin(self, kind: str, size: int, **words: object) -> None:
        self.name = f"{len(self.words):04}"
        self.words[self.name] = f"kind={kind}"
        self.say(members=listed(self.random.permutation(MEMBERS)[:size]), **words)

    def say(self, **words: object) -> None:
        self.words[self.name] += "".join(f" {key}={value}" for key, value in words.items())

    def give(self, rank: int, role: str, before: Bits, after: Bits | None = None) -> None:
        """With no `after`, the tensor must stay as it was."""
        name = f"{self.name}.{rank}.{role}"
        self.before[name] = before
        self.after[name] = after or Bits(before.dtype, before.array)
        placement = self.pick([ALIGNED, *PLACEMENTS])
        if (placement, role) == (ODD, "scales") or (placement == TRANSPOSED and before.array.size > MOST_TRANSPOSED):
            placement = SHIFTED
        self.say(**{f"placement_{rank}_{role}": placement})

    def expect(self, rank: int, role: str, after: Bits) -> None:
        self.give(rank, role, self.noise(after.dtype, after.array.shape), after)

    def noise(self, dtype: str, shape: tuple[int, ...]) -> Bits:
        size = size_of(dtype)
        return Bits(dtype, self.random.integers(0, 2 if dtype == "BOOL" else 256**size, shape, f"u{size}"))

    def numbers(self, dtype: str, shape: tuple[int, ...]) -> Bits:
        """Most floats are of like size, so that the order of a sum shows. The others are zeros, or have any bits."""
        noise = self.noise(dtype, shape)
        if dtype in INTEGERS:
            return noise
        lots = self.random.random(shape)
        values = self.random.standard_normal(shape) * (lots < 0.9)
        usual = Bits.of(dtype, torch.from_numpy(values).to(FLOATS[dtype]))
        return Bits(dtype, np.where(lots < 0.1, noise.array, usual.array))

    def hard_values(self, dtype: str, target: str) -> Array:
        """Every value of a narrow dtype. A wide one has random bits, and those at and beside the target's ties."""
        size = size_of(dtype)
        if size <= 2:
            return np.arange(256**size, dtype=f"u{size}")
        grid = target if size_of(target) <= 2 else "BF16"
        values = Bits(grid, self.hard_values(grid, grid)).floats().double()
        ties = Bits.of(dtype, torch.cat([values, (values[1:] + values[:-1]) / 2]).to(FLOATS[dtype])).array
        return np.concatenate([ties - 1, ties, ties + 1, self.noise(dtype, (1 << 14,)).array])

    def cast(self, kind: str, source: str, target: str) -> None:
        values = self.random.permutation(self.hard_values(source, target))
        columns = self.between(100, 3000)
        x = Bits(source, np.resize(values, (values.size // columns + 1, columns)))
        receiver = 0 if kind == "cast" else 1
        self.begin(kind, receiver + 1, source=source, target=target)
        self.give(0, "x", x)
        self.expect(receiver, "out", reference.cast(x, target))

    def scaling(self, dtype: str, block: tuple[int, int]) -> None:
        shape = (self.between(1, 2), self.between(1, 300), self.between(1, 400))
        # Rows differ in size, and some are below the least scale.
        values = self.random.standard_normal(shape) * 10 ** self.random.uniform(-7, 3, (*shape[:2], 1))
        values.flat[self.between(0, values.size - 1)] = self.pick([0.0, np.inf, np.nan])
        x = Bits.of(dtype, torch.from_numpy(values).to(FLOATS[dtype]))
        quantized, scales = reference.quantize(x, block)
        self.begin("quantize", 1, dtype=dtype, block=listed(block))
        self.give(0, "x", x)
        self.expect(0, "out", quantized)
        self.expect(0, "scales", scales)

        x = self.noise("F8_E4M3", shape)
        self.begin("dequantize", 1, dtype=dtype, block=listed(block))
        self.give(0, "x", x)
        self.give(0, "scales", scales)
        self.expect(0, "out", reference.dequantize(x, scales, block, dtype))

    def collective(self, kind: str, dtype: str, op: str, is_large: bool = False) -> None:
        size = self.between(3 if is_large else 1, MEMBERS)
        root = self.between(0, size - 1)
        self.begin(kind, size, dtype=dtype, op=op, root=root, planned=self.between(0, 1))
        # The rows that each rank has for each. A whole has those of rank 0.
        rows = self.random.integers(0, 5, (size, size)) if self.between(0, 2) else np.full((size, size), 2)
        columns = self.pick([1, self.between(2, 50), self.between(500, 3000)])
        if is_large:
            rows[0, root] += 1
            columns = LARGE_BYTES // size_of(dtype) // int(rows[0].sum()) + self.between(1, 100)
        wholes = [
            self.numbers(dtype, (int(rows[rank if kind == "all_to_all" else 0].sum()), columns)) for rank in range(size)
        ]
        result = reference.combine(op, wholes) if kind in REDUCING else wholes[root]

        for rank, whole in enumerate(wholes):
            part = cut(result, rows[0])[rank]
            match kind:
                case "all_reduce" | "broadcast":
                    self.give(rank, "x", whole, result)
                case "reduce":
                    self.give(rank, "x", whole, result if rank == root else None)
                case "all_gather" | "gather":
                    self.give(rank, "x", part)
                    if kind == "all_gather" or rank == root:
                        self.expect(rank, "out", result)
                case "reduce_scatter" | "scatter":
                    self.expect(rank, "out", part)
                    if kind == "reduce_scatter" or rank == root:
                        self.give(rank, "x", whole)
                case _:
                    self.say(**{f"in_splits_{rank}": listed(rows[rank]), f"out_splits_{rank}": listed(rows[:, rank])})
                    self.give(rank, "x", whole)
                    self.expect(rank, "out", joined([cut(x, sent)[rank] for x, sent in zip(wholes, rows, strict=True)]))
