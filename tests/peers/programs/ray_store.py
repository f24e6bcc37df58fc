"""Ray's object store, with numpy arrays. What Ray hands a receiver is a view of the store, so it copies that."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import ray

import works
from programs import buffers, job, ray_actors, ray_cluster
from programs.buffers import Bytes
from programs.job import Figure


class Sender:
    def make(self, number: int) -> Bytes:
        return buffers.numbered(number)

    def prepare(self, content: buffers.Content) -> None:
        self.source = buffers.source(content)

    def publish(self) -> Bytes:
        return self.source


class Receiver(ray_actors.Receiver):
    def answer(self, tensor: Bytes) -> float:
        return super().answer(tensor.copy())

    def prepare(self, content: buffers.Content, count: int) -> None:
        super().prepare(content, count)
        self.turns = itertools.cycle(self.targets.buffers)

    def take(self, view: Bytes) -> None:
        np.copyto(next(self.turns), view)

    def fetch(self, refs: list[Any], count: int) -> float:
        def move() -> None:
            for _ in range(count):
                self.take(ray.get(refs[0]))

        return job.typical(self.spoil, move, self.check, works.RAY_PHASES) / count


class Driver(ray_cluster.Driver):
    def stream(self, size: int, count: int) -> Iterator[tuple[str, float, bool]]:
        def transfer(_: int) -> Any:
            return self.receivers[0].take.remote(self.sender.publish.remote())

        # A short queue lets the store reuse its memory, which is faster than touching more.
        move = partial(ray_cluster.overlap, transfer, count, works.TARGETS)
        yield "", job.typical(self.spoil, move, self.check, works.RAY_PHASES) / count, False
        fetches = self.receivers[0].fetch.remote([self.sender.publish.remote()], count)
        yield "beside it: only the copy out of the store", ray.get(fetches), True


if __name__ == "__main__":
    started = ray_cluster.start()
    job.serve({"python-start": lambda: [Figure(works.PYTHON_START, started, "until `ray.init` returns")]})
    job.serve(Driver(Sender, Receiver).measures())
