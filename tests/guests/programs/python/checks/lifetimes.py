"""Memory returns as soon as nothing names it, with no help from the collector."""

import gc
from contextlib import suppress
from typing import Any

import rdt

from . import raises

SIZE = 1 << 20


def settle() -> None:
    deadline = rdt.now() + 60
    while rdt.memory_used():
        assert rdt.now() < deadline, f"{rdt.memory_used()} bytes are still held"
        rdt.sleep(0.001)


@rdt.actor
class Holder:
    def __init__(self) -> None:
        gc.disable()

    def make(self) -> rdt.Tensor:
        return rdt.zeros(SIZE, "U8")

    def settle(self) -> None:
        settle()

    def delete(self, tensor: rdt.Tensor) -> None:
        assert rdt.memory_used() >= SIZE
        del tensor
        settle()

    def catch(self) -> None:
        def refused() -> None:
            self.make().reshape(3)

        with suppress(rdt.Error):
            refused()
        settle()

    def keep_error(self, source: rdt.Ref[rdt.Tensor]) -> None:
        try:
            rdt.get([source.fetch(), rdt.after(3600)], timeout=0.01)
        except rdt.TimeoutError as error:
            self.error = error
        del source
        settle()

    def fail_in_a_cycle(self, tensor: rdt.Tensor) -> None:
        error = ValueError("on purpose")
        raise error

    def target(self, source: rdt.Ref[rdt.Tensor]) -> None:
        with self.make() as target:
            source.fetch(into=target).wait()
        settle()

    def fill_the_pool_with_garbage(self) -> None:
        for _ in range(8):
            circle: list[Any] = [rdt.zeros(rdt.memory_limit() // 3, "U8")]
            circle.append(circle)
            del circle


def check() -> None:
    a, b = Holder.options(worker=0).remote(), Holder.options(worker=1).remote()
    with a.make.remote() as ref:
        rdt.get([b.delete.remote(ref), b.catch.remote(), b.keep_error.remote(ref), b.target.remote(ref)])
        with raises(rdt.Error, "on purpose"):
            rdt.get(b.fail_in_a_cycle.remote(ref))
        rdt.get(b.settle.remote())
    rdt.get([a.settle.remote(), b.fill_the_pool_with_garbage.remote()])
