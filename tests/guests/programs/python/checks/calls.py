"""Arguments, waiting, cancelling and errors, as a Ray user expects them."""

from typing import Any, Optional

import rdt

from . import raises

Later = rdt.Ref[int]


class Stale(rdt.Error):
    kind = "stale"

    def __init__(self, version: int) -> None:
        super().__init__(f"version {version} is stale")


class Own(Exception):
    def __init__(self, first: int, second: int) -> None:
        super().__init__(first + second)

    class Inner(Exception):
        pass


FAILURES = [KeyError("key"), Own(1, 2), Own.Inner(), FileNotFoundError(2, "gone"), AssertionError(), StopIteration()]


class Base:
    def inherited(self) -> str:
        return type(self).__name__


@rdt.actor
class Callee(Base):
    def __init__(self, first: int = 1, *, fail: bool = False) -> None:
        assert not fail, "asked to fail"
        self.first = first

    def mixed(self, a: int, b: int = 2, c: int = 3, *rest: int, d: int = 4, **more: int) -> Any:
        return self.first, a, b, c, rest, d, more

    def refs(self, a: Later, b: "rdt.Ref | None", c: Optional[rdt.Ref], d: Any, *e: rdt.Ref, **f: rdt.Ref) -> Any:  # noqa: UP045
        return [isinstance(item, rdt.Ref) for item in (a, b, c, d, *e, *f.values())]

    @staticmethod
    def name(text: str) -> str:
        return text

    @classmethod
    def kill(cls, text: str) -> str:
        return cls.__name__ + text

    @rdt.method(copy=True)
    def snapshot(self) -> rdt.Tensor:
        self.tensor = rdt.zeros(4)
        return self.tensor

    def overwrite(self) -> None:
        self.tensor.fill(1)

    def hang(self) -> None:
        rdt.sleep(3600)

    def stale(self) -> None:
        raise Stale(3)

    def fail(self, index: int) -> None:
        raise FAILURES[index]


def check() -> None:
    actor = Callee.options(name="callee").remote(first=rdt.put(9))
    check_arguments(actor)
    check_waiting(actor)
    check_errors(actor)


def check_arguments(actor: Any) -> None:
    ref = rdt.put(5)
    assert rdt.get(actor.mixed.remote(0)) == (9, 0, 2, 3, (), 4, {})
    assert rdt.get(actor.mixed.remote(c=ref, a=ref)) == (9, 5, 2, 5, (), 4, {})
    assert rdt.get(actor.mixed.remote(0, 1, 2, ref, 4, d=ref, e=7)) == (9, 0, 1, 2, (5, 4), 5, {"e": 7})
    assert rdt.get(actor.refs.remote(ref, ref, ref, ref, ref, x=ref)) == [True, True, True, False, True, True]
    assert rdt.get([actor.name.remote("n"), actor.kill.remote("!"), actor.inherited.remote()]) == [
        "n",
        "Callee!",
        "Callee",
    ]
    with raises(TypeError, "Callee.mixed: missing a required argument: 'a'"):
        actor.mixed.remote()
    with raises(TypeError, "call it as .mixed.remote(...)"):
        actor.mixed(1)
    with raises(AttributeError, "Callee has no method 'mixt'"):
        actor.mixt.remote()

    with actor.snapshot.remote():
        rdt.get(actor.overwrite.remote())
    with actor.snapshot.options(copy=False).remote(), raises(rdt.SharedError):
        rdt.get(actor.overwrite.remote())


def check_waiting(actor: "rdt.Actor[Callee]") -> None:
    done, hanging = actor.inherited.remote(), actor.hang.remote()
    refs: list[rdt.Ref[object]] = [hanging, done]
    assert rdt.wait(refs) == ([done], [hanging])
    assert rdt.wait(refs, num_returns=2, timeout=0.001) == ([done], [hanging])
    assert rdt.wait([actor]) == ([actor], []) and rdt.get([]) == []
    with raises(TimeoutError):
        rdt.get(hanging, timeout=0.001)
    rdt.cancel(hanging)
    while not rdt.wait([hanging], timeout=0)[0]:
        rdt.sleep(0.001)
    with raises(rdt.CancelledError):
        rdt.get(hanging)
    assert rdt.get(rdt.get_actor("callee").inherited.remote()) == "Callee"


def check_errors(actor: "rdt.Actor[Callee]") -> None:
    with raises(Stale, "version 3 is stale"):
        rdt.get(actor.stale.remote())
    for index, failure in enumerate(FAILURES):
        caught = None
        try:
            rdt.get(actor.fail.remote(index))
        except rdt.Error as error:
            caught = error
        assert caught and (caught.kind, caught.origin) == ("failed", "callee.fail") and str(failure) in str(caught)
        assert isinstance(caught, type(failure)) != isinstance(failure, StopIteration)
    with raises(rdt.Error, "AssertionError: asked to fail"):
        rdt.ready(Callee.remote(fail=True))
    with raises(ValueError, "no living actor is named 'nobody'"):
        rdt.get_actor("nobody")
    rdt.kill(actor)
    with raises(rdt.KilledError):
        rdt.get(actor.inherited.remote())
    assert rdt.get(rdt.restart(actor, 2).mixed.remote(0))[0] == 2
