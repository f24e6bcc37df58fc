"""Each kind of get, polled with a timeout that is shorter than its copy. The test counts the transfers."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import rdt

SIZE = 2 << 20
T = TypeVar("T")


def poll(get: Callable[[], T]) -> T:
    while True:
        with suppress(rdt.TimeoutError):
            return get()
        rdt.sleep(0.001)


@rdt.actor
class Poller:
    def make(self) -> dict[str, rdt.Tensor]:
        tensor = rdt.zeros(SIZE, "U8")
        tensor.fill(1)
        return {"embed": tensor, "head": tensor}

    def poll(self, refs: list[rdt.Ref[dict[str, rdt.Tensor]]]) -> None:
        one, keyed, *many = refs
        tied = rdt.zeros(SIZE, "U8")
        poll(lambda: rdt.get(keyed, into={"head": tied, "embed": tied}, timeout=0))
        got = [poll(lambda: rdt.get(one, timeout=0)), *poll(lambda: rdt.get(many, timeout=0))]
        assert tied.matches(1) and all(weights["head"].matches(1) for weights in got)


def check() -> None:
    maker, poller = Poller.remote(), Poller.remote()
    rdt.get(poller.poll.remote([maker.make.remote() for _ in range(4)]))
