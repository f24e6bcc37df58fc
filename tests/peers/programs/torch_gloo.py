"""torch.distributed over gloo."""

import time
from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
import torch.distributed as dist

import works
from programs import buffers, job, torch_arithmetic
from programs.job import Figure
from programs.ranks import SOURCE, Ranks
from programs.torch_group import in_group

# Small transfers in a phase.
SMALL_COUNT = works.MANY // 10


def hold(ranks: Ranks, content: buffers.Content, count: int) -> tuple[buffers.Targets, list[Any]]:
    """This rank's targets, and its tensor for each turn."""
    if ranks.rank == SOURCE:
        source = buffers.source(content)
        return buffers.Targets(source, 0), [torch.from_numpy(source)] * count
    targets = buffers.Targets(buffers.expected(content), count)
    return targets, [torch.from_numpy(buffer) for buffer in targets.buffers]


def stream(size: int, count: int, ranks: Ranks) -> float:
    targets, tensors = hold(ranks, size, works.TARGETS)
    # The group's own methods skip the checks of `isend` and `irecv`.
    post = dist.group.WORLD.send if ranks.rank == SOURCE else dist.group.WORLD.recv

    def move() -> None:
        posted: deque[Any] = deque()
        for transfer in range(count):
            if len(posted) == works.TARGETS:
                posted.popleft().wait()
            posted.append(post([tensors[transfer % works.TARGETS]], 1 - ranks.rank, 0))
        for request in posted:
            request.wait()

    return ranks.typical(targets.spoil, move, targets.check) / count


def sync(ranks: Ranks) -> float:
    targets, (tensor,) = hold(ranks, None, 1)
    return ranks.typical(targets.spoil, partial(dist.broadcast, tensor, SOURCE), targets.check, works.MODEL_ROUNDS)


def first_transfer(ranks: Ranks) -> float:
    wanted = buffers.numbered(0)
    buffer = wanted if ranks.rank == SOURCE else wanted * 0
    (dist.send if ranks.rank == SOURCE else dist.recv)(torch.from_numpy(buffer), 1 - ranks.rank)
    moment = time.time()
    buffers.check([buffer], [wanted])
    return moment


def streams(columns: dict[str, tuple[int, int]]) -> Iterator[Figure]:
    return (Figure(name, in_group(2, partial(stream, size, count))) for name, (size, count) in columns.items())


if __name__ == "__main__":
    job.serve(
        {
            "start": lambda: [Figure(works.FIRST_TRANSFER, job.since_launch(in_group(2, first_transfer)))],
            "sizes": lambda: streams(works.STREAMS),
            "gpt2": lambda: [Figure(works.MODEL, in_group(1 + works.RECEIVERS, sync))],
            "refetch": lambda: streams({works.RATE: (works.SMALL, SMALL_COUNT)}),
            "planned": lambda: streams(works.PLANNED_LARGE),
            **{name: partial(torch_arithmetic.collectives, name) for name in works.COLLECTIVES},
            "cast": torch_arithmetic.casts,
        }
    )
