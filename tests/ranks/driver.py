"""The work of `--nproc`'s driver must grow in proportion to the ranks.

It runs the driver against an imitation of the host, and counts the lines of Python that it runs for two sizes of job.
"""

import sys
from pathlib import Path
from unittest.mock import MagicMock

sys.path.insert(0, str(Path(__file__).parents[2] / "guests/python"))
native = MagicMock(IS_SIMULATED=True)
for name in "", ".objects", ".calls", ".codec":
    sys.modules[f"rdt_native{name}"] = native

from rdt_ranks.driver import job  # noqa: E402
from rdt_ranks.reports import Dependency, Finding, Status  # noqa: E402

GROUP = 0


class Host:
    """It wakes the driver for each request. A timer ends only when there is no request left."""

    def __init__(self, requests):
        self.requests, self.request, self.timers = iter(requests), None, []
        self.next_event = self.pack = self.answer = self.timer = lambda *_: None
        self.node_count, self.create_group = lambda: 1, lambda _: GROUP

    def watch(self, op, token):
        if token != job._NEXT_CALL:
            self.timers.append(token)

    def wait_watched(self, block, timeout):
        self.request = next(self.requests, None)
        return [job._NEXT_CALL if self.request else self.timers.pop(0)]

    def accept(self):
        return self.request and (0, self.request[2])

    def take_arguments(self):
        (rank, number, kind, *arguments), self.request = self.request, None
        return rank, number, "store" if kind in ("get", "set") else None, arguments


def joins(ranks, size):
    return [(rank, 0, "join", "key", "the group", "gloo", False, rank, size, None, True, "") for rank in ranks]


def waits(rank, group, number):
    return rank, -1, "waiting", Status("waits", [Dependency("", group, number)], {GROUP: int(group == GROUP)}).packed()


def exits(ranks):
    return [(rank, -1, "exit", Status("exited").packed()) for rank in ranks]


def gather_from_any_rank(size):
    yield from joins(range(size), size)
    for rank in range(1, size):
        yield rank, 1, "send", GROUP, True, 0, 0, "", ""
    for number in range(1, size):
        yield 0, number, "receive", GROUP, True, None, 0, "", ""
    yield from exits(range(size))


def pipeline(size):
    """Each rank waits for the one before it, and the first is slow."""
    yield from joins(range(size), size)
    for rank in range(1, size):
        yield rank, 1, "receive", GROUP, True, rank - 1, 0, "", ""
        yield waits(rank, None, 1)
    for rank in range(size - 1):
        yield rank, 2, "send", GROUP, True, rank + 1, 0, "", ""
        yield from exits([rank])
    yield from exits([size - 1])


def slow_key(size):
    for rank in range(1, size):
        yield rank, 1, "get", ["key"]
        yield waits(rank, None, 1)
    yield 0, 1, "set", ["key"], [b""]
    yield from exits(range(size))


def one_never_joins(size):
    yield from joins(range(1, size), size)
    yield from [waits(rank, None, 0) for rank in range(1, size)]
    yield from exits([0])


def one_leaves_a_collective(size):
    yield from joins(range(size), size)
    yield from [waits(rank, GROUP, 0) for rank in range(1, size)]
    yield from exits([0])


def run(program, size):
    """Gives the count of lines, and the headline of the finding."""
    job.wit = job.ops = job.actors = job.objects = job.plans = Host(list(program(size)))
    driver, lines, headline = job.Job(size), 0, None
    driver.actors = [None] * size
    driver._watch(job._NEXT_CALL, None)

    def count(frame, event, argument):
        nonlocal lines
        lines += 1
        return count if "rdt_ranks" in frame.f_code.co_filename else None

    sys.settrace(count)
    try:
        driver._serve()
    except Finding as finding:
        headline = finding.headline
    sys.settrace(None)
    return lines, headline


HANGS = one_never_joins, one_leaves_a_collective
for program in gather_from_any_rank, pipeline, slow_key, *HANGS:
    (small, _), (large, headline) = run(program, 64), run(program, 640)
    print(f"{program.__name__}: {small} lines for 64 ranks, and {large} for 640")
    assert headline == ("ranks 1-639 wait for rank 0, which has exited" if program in HANGS else None), headline
    assert large < 12 * small
