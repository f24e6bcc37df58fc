"""What `workloads/bench` and `workloads/ping-pong` measure in Rust."""

from collections import deque
from itertools import cycle, islice

import rdt

DEPTH, REPEATS, SEED = 4, 5, 7


@rdt.actor
class Player:
    def make(self, size: int, seed: int) -> rdt.Tensor:
        tensor = rdt.zeros(size, "U8")
        tensor.fill(seed)
        return tensor

    def answer(self, tensor: rdt.Tensor) -> int:
        self.received = tensor
        return tensor.byte_size

    def verify(self, seed: int) -> str:
        """A call of its own, so that reading the bytes is no part of the timed round."""
        with self.received as tensor:
            assert tensor.matches(seed), f"the bytes of round {seed} are not those that were sent"
            return tensor.checksum()

    def measure(self, source: rdt.Ref[rdt.Tensor], size: int, iterations: int) -> None:
        targets = [rdt.zeros(size, "U8") for _ in range(DEPTH)]
        for target in targets * 2:
            source.fetch(into=target).wait()
        for _ in range(REPEATS):
            for target in targets:
                target.fill(SEED + 1)
            rdt.synchronize()

            in_flight = deque[rdt.Op[rdt.Tensor]]()
            start = rdt.now()
            for target in islice(cycle(targets), iterations):
                if len(in_flight) == DEPTH:
                    in_flight.popleft().wait()
                in_flight.append(source.fetch(into=target))
            for op in in_flight:
                op.wait()
            rdt.observe("pipelined", "s", (rdt.now() - start) / iterations)
            assert all(target.matches(SEED) for target in targets[:iterations]), "wrong bytes arrived"


def players() -> tuple["rdt.Actor[Player]", "rdt.Actor[Player]"]:
    a, b = Player.options(worker=0, name="a").remote(), Player.options(worker=1, name="b").remote()
    rdt.ready([a, b])
    return a, b


def bandwidth(size: int, iterations: int) -> None:
    a, b = players()
    rdt.get(b.measure.remote(a.make.remote(size, SEED), size, iterations))


def ping_pong(rounds: int) -> None:
    a, b = players()
    total = 0
    for seed in range(rounds):
        with rdt.timer("round"):
            rdt.get(b.answer.remote(a.make.remote(8, seed)))
        total += int(rdt.get(b.verify.remote(seed)), 16)
        rdt.progress(seed + 1, rounds)
    rdt.result("checksum", f"{total % 2**64:016x}")
