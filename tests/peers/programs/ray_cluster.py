"""Starting Ray, and the works that are alike for its three ways of moving a tensor."""

import os
import socket
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import ray

import works
from programs import job
from programs.job import Figure

WARMUP_ROUNDS = 20

# Begins the round of this number, and gives a ref to its answer.
Round = Callable[[int], Any]


def start() -> float:
    """Returns the seconds since the program's launch."""
    on_loopback = [name for _, name in socket.if_nameindex()] == ["lo"]
    if not on_loopback or not (Path.home() / "ray_bootstrap_config.yaml").exists():
        raise RuntimeError("Ray probes cloud metadata addresses, so it starts only on a network with loopback alone")
    # Ray starts an idle worker for each CPU, and actors that claim no CPU take them.
    ray.init(address="local", include_dashboard=False, log_to_driver=False, num_cpus=min(2, os.cpu_count() or 1))
    return job.since_launch(time.time())


def overlap(begin: Round, count: int, in_flight: int) -> None:
    answers: deque[Any] = deque()
    for number in range(count):
        if len(answers) == in_flight:
            ray.get(answers.popleft())
        answers.append(begin(number))
    ray.get(list(answers))


class Driver(ABC):
    """Drives one sender and its receivers. Their methods are those that are called here."""

    def __init__(self, sender: type, receiver: type, **options: bool) -> None:
        self.classes = [ray.remote(num_cpus=0, **options)(actor) for actor in (sender, receiver)]
        self.spawn(1)
        self.first_transfer = job.since_launch(ray.get(self.round(0)))
        self.check_rounds(1)

    def spawn(self, receivers: int) -> None:
        self.sender = self.classes[0].remote()
        self.receivers = [self.classes[1].remote() for _ in range(receivers)]

    def widen(self, receivers: int) -> None:
        self.receivers += [self.classes[1].remote() for _ in range(receivers - len(self.receivers))]

    def round(self, number: int) -> Any:
        return self.receivers[0].answer.remote(self.sender.make.remote(number))

    def round_forms(self) -> dict[str, Round]:
        return {"": self.round}

    def prepare(self, content: int | None, targets: int) -> None:
        calls = [receiver.prepare.remote(content, targets) for receiver in self.receivers]
        ray.get([self.sender.prepare.remote(content), *calls])

    def spoil(self) -> None:
        ray.get([receiver.spoil.remote() for receiver in self.receivers])

    def check(self) -> None:
        ray.get([receiver.check.remote() for receiver in self.receivers])

    @abstractmethod
    def stream(self, size: int, count: int) -> Iterator[tuple[str, float, bool]]:
        """A setting, the seconds of a transfer, and whether that figure is only an aside."""

    def sync(self) -> None:
        version = self.sender.publish.remote()
        ray.get([receiver.take.remote(version) for receiver in self.receivers])

    def sizes(self) -> Iterator[Figure]:
        for name, (size, count) in works.STREAMS.items():
            self.prepare(size, works.TARGETS)
            yield from (Figure(name, seconds, setting, aside) for setting, seconds, aside in self.stream(size, count))

    def refetch(self) -> Iterator[Figure]:
        self.prepare(works.SMALL, works.TARGETS)
        yield Figure(works.RATE, min(seconds for _, seconds, _ in self.stream(works.SMALL, works.FEW)))

    def model(self) -> Iterator[Figure]:
        self.widen(works.RECEIVERS)
        self.prepare(None, 1)
        yield Figure(works.MODEL, job.typical(self.spoil, self.sync, self.check, works.MODEL_ROUNDS))

    def check_rounds(self, count: int) -> None:
        ray.get(self.receivers[0].check_rounds.remote(count))

    def single_rounds(self) -> Iterator[Figure]:
        for setting, begin in self.round_forms().items():
            seconds = []
            for number in range(WARMUP_ROUNDS + works.FEW):
                begun = time.perf_counter()
                ray.get(begin(number))
                seconds.append(time.perf_counter() - begun)
            self.check_rounds(len(seconds))
            yield Figure(works.ROUND, median(seconds[WARMUP_ROUNDS:]), setting)

    def rounds_in_flight(self) -> Iterator[Figure]:
        for setting, begin in self.round_forms().items():
            move = partial(overlap, begin, works.FEW, works.IN_FLIGHT)
            seconds = job.typical(lambda: None, move, partial(self.check_rounds, works.FEW), works.RAY_PHASES)
            yield Figure(works.RATE, seconds / works.FEW, setting)

    def measures(self) -> dict[str, job.Measure]:
        """The model is last, so that its further actors take no core from the other works."""
        return {
            "start": lambda: [Figure(works.FIRST_TRANSFER, self.first_transfer)],
            "round": self.single_rounds,
            "in-flight": self.rounds_in_flight,
            "refetch": self.refetch,
            "sizes": self.sizes,
            "gpt2": self.model,
        }
