"""Ray Direct Transport over NIXL, with memory that is registered once and targets that are reused."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ray
from ray.experimental import register_nixl_memory, register_nixl_memory_pool, set_target_for_ref

import works
from programs import buffers, job, ray_actors, ray_cluster

POOL = 1 << 20


def threads() -> set[int]:
    return {int(task.name) for task in Path("/proc/self/task").iterdir()}


def start_agent() -> Any:
    """Returns torch. New tensors go through a pool, since registering each one makes the peer connect again."""
    # Here, so that the actors import it side by side, and not after the driver.
    import torch

    before = threads()
    register_nixl_memory_pool(POOL, torch.device("cpu"))
    # Ray has no setting for NIXL's progress thread, which spins, and would take a core from the transfers.
    for thread in threads() - before:
        os.sched_setscheduler(thread, os.SCHED_IDLE, os.sched_param(0))
    return torch


class Sender:
    def __init__(self) -> None:
        self.wrap = start_agent().from_numpy

    @ray.method(tensor_transport="nixl")  # type: ignore[untyped-decorator]
    def make(self, number: int) -> Any:
        return self.wrap(buffers.numbered(number))

    def make_and_put(self, number: int) -> list[Any]:
        return [ray.put(self.wrap(buffers.numbered(number)), _tensor_transport="nixl")]

    def prepare(self, content: buffers.Content) -> None:
        self.source = self.wrap(buffers.source(content))
        register_nixl_memory(self.source)

    def put(self, count: int) -> list[Any]:
        return [ray.put(self.source, _tensor_transport="nixl") for _ in range(count)]


class Receiver(ray_actors.Receiver):
    def __init__(self) -> None:
        super().__init__()
        self.wrap = start_agent().from_numpy

    def get_and_answer(self, refs: list[Any]) -> float:
        return self.answer(ray.get(refs[0]))

    def prepare(self, content: buffers.Content, count: int) -> None:
        super().prepare(content, count)
        self.tensors = [self.wrap(buffer) for buffer in self.targets.buffers]
        for tensor in self.tensors:
            register_nixl_memory(tensor)

    def aim(self, refs: list[Any]) -> None:
        for ref, tensor in zip(refs, self.tensors, strict=True):
            set_target_for_ref(ref, [tensor])

    def take(self, refs: list[Any]) -> None:
        self.aim(refs)
        ray.get(refs)

    def fetch(self, refs: list[Any], count: int) -> float:
        """A ref has one target, so there is a ref to the source for each. One `ray.get` overlaps their fetches."""

        def move() -> None:
            for _ in range(count // len(refs)):
                ray.get(refs)

        self.aim(refs)
        return job.typical(self.spoil, move, self.check, works.RAY_PHASES) / (count - count % len(refs))


class Driver(ray_cluster.Driver):
    def round_forms(self) -> dict[str, ray_cluster.Round]:
        return {
            "returned by A": self.round,
            "put by A": lambda number: self.receivers[0].get_and_answer.remote(self.sender.make_and_put.remote(number)),
        }

    def stream(self, size: int, count: int) -> Iterator[tuple[str, float, bool]]:
        yield "", ray.get(self.receivers[0].fetch.remote(self.sender.put.remote(works.TARGETS), count)), False

    def sync(self) -> None:
        version = self.sender.put.remote(1)
        ray.get([receiver.take.remote(version) for receiver in self.receivers])


if __name__ == "__main__":
    ray_cluster.start()
    job.serve(Driver(Sender, Receiver, enable_tensor_transport=True).measures())
