"""torch's collectives over gloo, and its cast within one process."""

import os
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
import torch.distributed as dist

import works
from programs import buffers, job
from programs.job import Figure
from programs.ranks import SOURCE, Ranks
from programs.torch_group import in_group

# The values repeat after a prime number of elements, so a block in the wrong place shows.
PERIOD = 4099
# Each call takes a good part of a millisecond, however small it is.
MOST_CALLS = 20
CORES = len(os.sched_getaffinity(0))


def empty(elements: int, dtype: Any = torch.float32) -> Any:
    return torch.from_numpy(buffers.allocate(elements * dtype.itemsize)).view(dtype)


def given(rank: int, elements: int) -> Any:
    return (torch.arange(PERIOD, dtype=torch.float32) + rank * PERIOD).repeat(elements // PERIOD + 1)[:elements]


def wanted(name: str, ranks: Ranks, elements: int) -> Any:
    part = elements // ranks.count
    own = slice(ranks.rank * part, (ranks.rank + 1) * part)
    if name == "broadcast":
        return given(SOURCE, elements)
    if name == "all-gather":
        return torch.cat([given(rank, part) for rank in range(ranks.count)])
    if name == "all-to-all":
        mine = given(0, elements)[own]
        return torch.cat([mine + rank * PERIOD for rank in range(ranks.count)])
    total = given(0, elements) * ranks.count + sum(range(ranks.count)) * PERIOD
    return total[own] if name == "reduce-scatter" else total


def collective(name: str, size: int, count: int, ranks: Ranks) -> float:
    torch.set_num_threads(max(1, CORES // ranks.count))
    elements = size // 4
    x = empty(elements // ranks.count if name == "all-gather" else elements)
    in_place = name in ("all-reduce", "broadcast")
    out = x if in_place else empty(elements // ranks.count if name == "reduce-scatter" else elements)
    call = {
        "all-reduce": partial(dist.all_reduce, x),
        "all-gather": partial(dist.all_gather_single, out, x),
        "reduce-scatter": partial(dist.reduce_scatter_single, out, x),
        "broadcast": partial(dist.broadcast, x, SOURCE),
        "all-to-all": partial(dist.all_to_all_single, out, x),
    }[name]

    def reset() -> None:
        out.fill_(-1)
        x.copy_(given(ranks.rank, len(x)))

    def move() -> None:
        for _ in range(count):
            call()

    reset()
    seconds = ranks.typical(lambda: None, move, lambda: None) / count
    reset()
    call()
    if not torch.equal(out, wanted(name, ranks, elements)):
        raise RuntimeError("a collective gave wrong bytes")
    return seconds


def collectives(name: str) -> Iterator[Figure]:
    for column, (workers, size, count) in works.COLLECTIVES[name].items():
        yield Figure(column, in_group(workers, partial(collective, name, size, min(count, MOST_CALLS))))


def casts() -> Iterator[Figure]:
    size, count = works.CAST_STREAM
    source = empty(size // 4).copy_(given(0, size // 4))
    result = source.to(torch.bfloat16)
    targets = [empty(len(source), torch.bfloat16) for _ in range(works.TARGETS)]

    def spoil() -> None:
        for target in targets:
            target.fill_(-1)

    def move() -> None:
        for number in range(count):
            targets[number % works.TARGETS].copy_(source)

    def check() -> None:
        if not all(torch.equal(target.view(torch.int64), result.view(torch.int64)) for target in targets[:count]):
            raise RuntimeError("a cast gave wrong bytes")

    for threads in sorted({CORES, *(1 << power for power in range(CORES.bit_length()))}):
        torch.set_num_threads(threads)
        seconds = job.typical(spoil, move, check, works.PHASES) / count
        yield Figure(works.CAST, seconds, f"no transfer: `copy_` within one process, `set_num_threads({threads})`")
