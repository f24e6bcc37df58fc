"""Forked processes that do one work together, for the libraries that leave launching to their users."""

import multiprocessing
import time
from collections.abc import Callable
from multiprocessing.connection import wait
from statistics import median

import works

FORK = multiprocessing.get_context("fork")
SOURCE = 0


class Ranks:
    def __init__(self, count: int) -> None:
        self.count = count
        self.rank = SOURCE
        self.barrier = FORK.Barrier(count)
        self.begun, self.ended = FORK.RawArray("d", count), FORK.RawArray("d", count)
        self.outcome = FORK.RawValue("d")

    def run(self, part: Callable[["Ranks"], float]) -> float:
        """Runs `part` in each rank, and returns what it gave in the last."""

        def enter(rank: int) -> None:
            self.rank = rank
            outcome = part(self)
            if rank == self.count - 1:
                self.outcome.value = outcome

        processes = [FORK.Process(target=enter, args=(rank,), daemon=True) for rank in range(self.count)]
        for process in processes:
            process.start()
        living = {process.sentinel: process for process in processes}
        while living:
            ended = living.pop(wait(list(living))[0])  # type: ignore[arg-type]
            ended.join()
            if ended.exitcode:
                # The others would wait for it. As daemons, they end with this process.
                raise SystemExit(f"rank {processes.index(ended)} ended with status {ended.exitcode}")
        return float(self.outcome.value)

    def typical(
        self, spoil: Callable[[], None], move: Callable[[], None], check: Callable[[], None], phases: int = works.PHASES
    ) -> float:
        """As `job.typical`, from the moment that the first rank begins until the last has ended."""
        seconds = []
        for _ in range(1 + phases):
            spoil()
            self.barrier.wait()
            self.begun[self.rank] = time.monotonic()
            move()
            self.ended[self.rank] = time.monotonic()
            self.barrier.wait()
            seconds.append(max(self.ended) - min(self.begun))
            check()
        return float(median(seconds[1:]))
