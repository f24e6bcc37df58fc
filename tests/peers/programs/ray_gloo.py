"""Ray Direct Transport over gloo. It is two-sided, so only the driver can start a transfer, by passing a ref."""

from collections import deque
from collections.abc import Iterator
from typing import Any

import ray
from ray.experimental.collective import create_collective_group

import works
from programs import buffers, job, ray_actors, ray_cluster


class Sender:
    def __init__(self) -> None:
        # Here, so that the actors import it side by side, and not after the driver.
        import torch

        self.wrap = torch.from_numpy

    @ray.method(tensor_transport="gloo")  # type: ignore[untyped-decorator]
    def make(self, number: int) -> Any:
        return self.wrap(buffers.numbered(number))

    def prepare(self, content: buffers.Content) -> None:
        self.source = self.wrap(buffers.source(content))

    @ray.method(tensor_transport="gloo")  # type: ignore[untyped-decorator]
    def publish(self) -> Any:
        return self.source


class Receiver(ray_actors.Receiver):
    """Keeps the latest tensors that Ray allocated for it, in place of targets of its own."""

    def prepare(self, content: buffers.Content, count: int) -> None:
        self.wanted = [buffers.expected(content)] * count
        self.latest: deque[Any] = deque(maxlen=count)

    def take(self, tensor: Any) -> None:
        self.latest.append(tensor)

    def spoil(self) -> None:
        # The allocator will hand this memory out again.
        while self.latest:
            self.latest.pop().numpy().fill(buffers.SPOILED)

    def check(self) -> None:
        if len({tensor.data_ptr() for tensor in self.latest}) < len(self.latest):
            raise RuntimeError("two calls were given one copy")
        buffers.check((tensor.numpy() for tensor in self.latest), self.wanted)


class Driver(ray_cluster.Driver):
    def spawn(self, receivers: int) -> None:
        super().spawn(receivers)
        create_collective_group([self.sender, *self.receivers], backend="torch_gloo")

    def widen(self, receivers: int) -> None:
        # A group cannot grow, and an actor can be in only one.
        for actor in (self.sender, *self.receivers):
            ray.kill(actor)
        self.spawn(receivers)

    def stream(self, size: int, count: int) -> Iterator[tuple[str, float, bool]]:
        version = self.sender.publish.remote()

        def move() -> None:
            ray.get([self.receivers[0].take.remote(version) for _ in range(count)])

        yield "", job.typical(self.spoil, move, self.check, works.RAY_PHASES) / count, False


if __name__ == "__main__":
    ray_cluster.start()
    job.serve(Driver(Sender, Receiver, enable_tensor_transport=True).measures())
