"""NIXL on its own, over UCX, with memory that is registered once and requests that are prepared once."""

import pickle
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from nixl import _bindings as bindings
from numpy.typing import NDArray

import works
from programs import buffers, job
from programs.buffers import Bytes
from programs.job import Figure
from programs.ranks import SOURCE, Ranks

# A row for each run of bytes: its address, its length and its device.
Runs: TypeAlias = NDArray[np.uint64]

# UCX copies on the caller's thread, so reads alone keep one core busy. With these settings the source writes this many
# of the targets, while the receiver reads the rest.
SETTINGS = {"reads": 0, "reads and writes at once": works.TARGETS // 2}


def runs(buffer: Bytes, order: NDArray[np.int64] | None = None) -> Runs:
    """All of a buffer, or these of its segments."""
    if order is None:
        return np.array([[buffer.ctypes.data, buffer.size, 0]], np.uint64)
    return np.array([[buffer.ctypes.data + row * works.SEGMENT, works.SEGMENT, 0] for row in order], np.uint64)


class End:
    """One rank's agent. It uses the bindings under `nixl_agent`, which would leave the progress thread spinning."""

    def __init__(self, ranks: Ranks, folder: str, held: list[Bytes], lanes: list[Runs]) -> None:
        settings = bindings.nixlAgentConfig()
        settings.useProgThread, settings.pthrDelay = True, 100_000
        self.agent = bindings.nixlAgent(str(ranks.rank), settings)
        # With error handling, UCX leaves out its queues in shared memory.
        self.agent.createBackend("UCX", {"ucx_error_handling_mode": "none"})
        self.agent.registerMem(bindings.nixlRegDList(bindings.DRAM_SEG, np.concatenate([runs(it) for it in held])), [])

        Path(folder, str(ranks.rank)).write_bytes(pickle.dumps((self.agent.getLocalMD(), lanes)))
        ranks.barrier.wait()
        self.peer = str(ranks.count - 1 if ranks.rank == SOURCE else SOURCE)
        metadata, remote_lanes = pickle.loads(Path(folder, self.peer).read_bytes())
        self.agent.loadRemoteMD(metadata)
        self.lanes = list(zip(lanes, remote_lanes, strict=True))

    def requests(self, operation: Any, lanes: slice) -> list[int]:
        described = ([bindings.nixlXferDList(bindings.DRAM_SEG, end) for end in lane] for lane in self.lanes[lanes])
        return [self.agent.createXferReq(operation, local, remote, self.peer, b"", []) for local, remote in described]

    def move(self, requests: list[int], turns: int) -> None:
        """Posts each request so many times, with all of them in flight. The bindings raise on a failure."""
        post, status, pending = self.agent.postXferReq, self.agent.getXferStatus, bindings.NIXL_IN_PROG
        for request in requests:
            post(request, b"")
        for turns_left in reversed(range(turns)):
            for request in requests:
                while status(request) == pending:
                    pass
                if turns_left:
                    post(request, b"")


def connect(
    ranks: Ranks, folder: str, held: list[Bytes], lanes: list[Runs], written: int, turns: int
) -> Callable[[], None]:
    """Returns this rank's part of a phase."""
    end = End(ranks, folder, held, lanes)
    if ranks.rank == SOURCE:
        return partial(end.move, end.requests(bindings.NIXL_WRITE, slice(written)), turns)
    return partial(end.move, end.requests(bindings.NIXL_READ, slice(written, None)), turns)


def whole(content: buffers.Content, lanes: int, turns: int, written: int, folder: str, ranks: Ranks) -> float:
    if ranks.rank == SOURCE:
        source = buffers.source(content)
        targets, held = buffers.Targets(source, 0), [source] * lanes
    else:
        targets = buffers.Targets(buffers.expected(content), lanes)
        held = targets.buffers
    move = connect(ranks, folder, targets.buffers or held[:1], [runs(buffer) for buffer in held], written, turns)
    phases = works.MODEL_ROUNDS if content is None else works.PHASES
    return ranks.typical(targets.spoil, move, targets.check, phases) / (lanes * turns)


def segments(turns: int, written: int, folder: str, ranks: Ranks) -> float:
    """As in `bench --segment`: each buffer has its segments in a random order of its own, with a gap behind each."""
    wanted = buffers.expected(works.SEGMENT * works.SEGMENTS).reshape(works.SEGMENTS, -1)
    held = [buffers.allocate(2 * wanted.size) for _ in range(1 if ranks.rank == SOURCE else works.TARGETS)]
    random = np.random.default_rng(ranks.rank)
    layouts = [(buffer, 2 * random.permutation(works.SEGMENTS)) for buffer in held]

    def prepare() -> None:
        for buffer, order in layouts:
            buffer.reshape(-1, works.SEGMENT)[order] = wanted if ranks.rank == SOURCE else buffers.SPOILED

    def check() -> None:
        buffers.check((buffer.reshape(-1, works.SEGMENT)[order] for buffer, order in layouts), [wanted] * len(held))

    lanes = [runs(*layout) for layout in layouts] * (works.TARGETS // len(held))
    move = connect(ranks, folder, held, lanes, written, turns)
    return ranks.typical(prepare, move, check) / (works.TARGETS * turns)


def first_transfer(folder: str, ranks: Ranks) -> float:
    wanted = buffers.numbered(0)
    buffer = wanted if ranks.rank == SOURCE else wanted * 0
    move = connect(ranks, folder, [buffer], [runs(buffer)], 0, 1)
    move()
    moment = time.time()
    ranks.barrier.wait()
    buffers.check([buffer], [wanted])
    return moment


def together(count: int, part: Callable[[str, Ranks], float]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        return Ranks(count).run(partial(part, folder))


def streams(columns: dict[str, tuple[int, int]]) -> Iterator[Figure]:
    for name, (size, count) in columns.items():
        for setting, written in SETTINGS.items():
            yield Figure(
                name, together(2, partial(whole, size, works.TARGETS, count // works.TARGETS, written)), setting
            )


def scattered() -> Iterator[Figure]:
    yield from streams({works.CONTIGUOUS: (works.SEGMENT * works.SEGMENTS, works.SCATTERED_TRANSFERS)})
    for setting, written in SETTINGS.items():
        part = partial(segments, works.SCATTERED_TRANSFERS // works.TARGETS, written)
        yield Figure(works.SCATTERED, together(2, part), setting)


if __name__ == "__main__":
    job.serve(
        {
            "start": lambda: [Figure(works.FIRST_TRANSFER, job.since_launch(together(2, first_transfer)))],
            "sizes": lambda: streams(works.STREAMS),
            "gpt2": lambda: [Figure(works.MODEL, together(1 + works.RECEIVERS, partial(whole, None, 1, 1, 0)))],
            "refetch": lambda: streams({works.RATE: (works.SMALL, works.MANY)}),
            "scattered": scattered,
            "planned": lambda: streams(works.PLANNED_STREAMS),
        }
    )
