"""Tasks, several returns, the driver's tensors, restarts and retries."""

import os
from collections.abc import Iterator
from typing import Any

import rdt

from . import raises


@rdt.task
def patterned(seed: int) -> rdt.Tensor:
    tensor = rdt.zeros(1 << 16, "U8")
    tensor.fill(seed)
    return tensor


@rdt.task
def following(tensor: rdt.Tensor, *, seed: int) -> rdt.Tensor:
    assert tensor.matches(seed)
    tensor = rdt.zeros(tensor.shape, tensor.dtype)
    tensor.fill(seed + 1)
    return tensor


@rdt.task
def fibonacci(index: int) -> int:
    return index if index < 2 else sum(rdt.get([fibonacci.remote(index - 1), fibonacci.remote(index - 2)]))


@rdt.task(num_returns=2)
def divide(dividend: int, divisor: int) -> tuple[int, int]:
    return divmod(dividend, divisor)


@rdt.task
def is_no_actor() -> bool:
    with raises(rdt.InvalidError, "only an actor can exit"):
        rdt.exit_actor()
    return rdt.this_actor() is None


@rdt.actor
class Notes:
    def __init__(self) -> None:
        self.notes: list[str] = []

    def add(self, note: str) -> int:
        self.notes.append(note)
        return self.notes.count(note)


@rdt.task
def crash_until(notes: rdt.Actor[Any], name: str, attempt: int) -> int:
    if rdt.get(notes.add.remote(name)) < attempt:
        os.abort()
    return attempt


@rdt.actor(max_restarts=2, max_task_retries=1)
class Fragile:
    def __init__(self, tensor: rdt.Tensor) -> None:
        self.tensor, self.calls = tensor, 0

    def state(self) -> tuple[int, int, bool]:
        self.calls += 1
        return rdt.restart_count(), self.calls, self.tensor.matches(5)

    def crash_once(self) -> str:
        if rdt.restart_count() == 0:
            os.abort()
        return "survived"

    @rdt.method(max_task_retries=0)
    def crash(self) -> None:
        os.abort()

    @rdt.method(num_returns=3)
    def count(self, up_to: int) -> Iterator[rdt.Tensor]:
        return (rdt.tensor([number]) for number in range(up_to))

    def leave(self, notes: rdt.Actor[Any]) -> None:
        try:
            rdt.exit_actor()
        finally:
            rdt.get(notes.add.remote("left"))


def check() -> None:
    notes = Notes.options(worker=0).remote()
    _check_tasks(notes)
    tensor = rdt.zeros(64, "U8")
    tensor.fill(5)
    _check_returns(Fragile.remote(tensor), notes)
    _check_restarts(Fragile.options(worker=1, name="fragile").remote(tensor))
    _check_lost_objects()


@rdt.task
def make_signal() -> None:
    rdt.manual.Signal()


def _check_tasks(notes: rdt.Actor[Any]) -> None:
    with raises(rdt.InvalidError, "only an actor can own a signal"):
        rdt.get(make_signal.remote())
    assert rdt.get(fibonacci.remote(4)) == 3
    assert rdt.get(divide.remote(7, 2)) == [3, 1]
    assert rdt.get(is_no_actor.options(worker=1).remote())
    for ref in divide.remote(1, 0):
        with raises(ZeroDivisionError):
            rdt.get(ref)
    with raises(TypeError, "fibonacci.remote"):
        fibonacci(1)  # type: ignore[operator]
    with raises(TypeError, "index"):
        fibonacci.remote()  # type: ignore[call-arg]
    with raises(rdt.InvalidError, "gloo"):
        patterned.options(transport="gloo")
    assert rdt.get(crash_until.remote(notes, "retried", 2)) == 2
    with raises(rdt.TrapError):
        rdt.get(crash_until.options(max_retries=0).remote(notes, "given up", 2))


def _check_returns(actor: rdt.Actor[Any], notes: rdt.Actor[Any]) -> None:
    assert [tensor.tolist() for tensor in rdt.get(actor.count.remote(3))] == [[0], [1], [2]]
    assert len(actor.count.options(num_returns=2).remote(2)) == 2
    with raises(rdt.MismatchError, "num_returns 3"):
        rdt.get(actor.count.options(num_returns=3).remote(2)[0])
    with raises(ValueError, "num_returns must be 1 or more"):
        actor.count.options(num_returns=0)
    with raises(rdt.InvalidError, "gloo"):
        actor.count.options(transport="gloo")
    for ref in actor.leave.remote(notes), actor.state.remote():
        with raises(rdt.KilledError, "has exited"):
            rdt.get(ref)
    assert rdt.get(notes.add.remote("left")) == 2


def _check_restarts(actor: rdt.Actor[Any]) -> None:
    calls = [actor.state.remote(), actor.crash_once.remote(), actor.state.remote()]
    assert rdt.get(calls) == [(0, 1, True), "survived", (1, 1, True)]
    rdt.faults.kill_worker(1).wait()
    assert rdt.get(rdt.get_actor("fragile").state.remote()) == (2, 1, True)
    assert rdt.get_actor("fragile") == actor
    for call in actor.crash, actor.state:
        with raises(rdt.TrapError):
            rdt.get(call.remote())


def _check_lost_objects() -> None:
    last = patterned.options(worker=1).remote(1)
    for seed in range(1, 4):
        last = following.options(worker=1).remote(last, seed=seed)
    final = patterned.options(worker=1, max_retries=0).remote(1)
    rdt.wait([last, final], num_returns=2)
    rdt.faults.kill_worker(1).wait()
    target = rdt.zeros(1 << 16, "U8")
    assert rdt.get(last, into=target) is target and target.matches(4)
    with raises(rdt.PeerLostError):
        rdt.get(final)
