"""Runs checks within a time limit, and shares the time out among their groups."""

from __future__ import annotations

import time
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping

from .check import Check, Result
from .process import Running
from .report import Report


class Queue:
    """Gives out the checks of each group in their order. A group whose checks hang cannot starve the others."""

    def __init__(self, checks: Iterable[Check]) -> None:
        self.waiting: dict[str, deque[Check]] = defaultdict(deque)
        self.spent: dict[str, float] = defaultdict(float)
        for check in checks:
            self.waiting[check.group].append(check)

    def __iter__(self) -> Iterator[Check]:
        for checks in self.waiting.values():
            yield from checks

    def take(self, running: list[Running]) -> Check | None:
        """The next check of the group that has had the least time."""
        spent = self.spent.copy()
        for other in running:
            spent[other.check.group] += other.seconds
        groups = [group for group, checks in self.waiting.items() if checks]
        if not groups:
            return None
        return self.waiting[min(groups, key=spent.__getitem__)].popleft()


class Scheduler:
    def __init__(self, report: Report) -> None:
        self.report = report
        self.environment: Mapping[str, str] = {}

    def run(self, queue: Queue, jobs: int, last_start: float, end: float) -> None:
        """Runs `jobs` checks at a time. None starts after `last_start`, and none goes on past `end`."""
        running: list[Running] = []
        try:
            while True:
                while len(running) < jobs and time.monotonic() < last_start and not self.report.interrupted:
                    check = queue.take(running)
                    if check is None:
                        break
                    self.start(check, running)
                if not running:
                    return
                time.sleep(0.02)
                for process in running.copy():
                    result = self.poll(process, end)
                    if result is not None:
                        running.remove(process)
                        queue.spent[result.check.group] += result.seconds
                        self.report.results.append(result)
        finally:
            for process in running:
                self.report.results.append(process.end("unfinished", "the runner failed"))

    def start(self, check: Check, running: list[Running]) -> None:
        try:
            running.append(Running(check, self.environment))
        except OSError as error:
            self.report.results.append(Result(check, "failed", reason=f"it cannot be started: {error}"))

    def poll(self, process: Running, end: float) -> Result | None:
        if process.has_exited():
            return process.end()
        if process.seconds > process.check.limit:
            return process.end("hung", f"it was killed after {process.check.limit:g} s")
        if self.report.interrupted or time.monotonic() > end:
            return process.end("unfinished", self.why_stopped())
        return None

    def why_stopped(self) -> str:
        if self.report.interrupted:
            return "the run was interrupted"
        return "the time limit came first"
