"""Values arrive equal and of their own type, with handles anywhere, and others are refused by their place."""

import argparse
import enum
import math
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, NamedTuple

import rdt

from . import raises


class Color(enum.Enum):
    RED = object()


class Level(enum.IntEnum):
    HIGH = 3


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Point(NamedTuple):
    x: Any
    y: Any = 0


@dataclass(frozen=True, slots=True)
class Frozen:
    item: Any


@dataclass
class Counted:
    number: int
    doubled: int = field(init=False)

    def __post_init__(self) -> None:
        self.number += 1
        self.doubled = 2 * self.number


EDGES = [2**bits + step for bits in (0, 8, 16, 32, 64, 200) for step in (-1, 0, 1)]
VALUES: list[Any] = [
    *(None, True, False, 23, 24, *EDGES, *(-edge for edge in EDGES), 0.1, -0.0, math.inf, math.nan, 1 + 2j),
    *("", "naïve \N{SNAKE}", "x" * 70_000, b"", bytes(range(256)), bytearray(b"ab")),
    *([], (), {}, set(), [[1], (2, (3,))], {1: 2, (3, "4"): [5], None: b""}, {3}, frozenset({(1, 2)})),
    *(range(1, 9, 2), slice(None, 4), deque([1], 5), OrderedDict(b=1, a=2), Counter("aab"), list(range(1000))),
    *(Color.RED, Level.HIGH, Access.READ | Access.WRITE, Point(1, (2,)), Frozen({"a": Point(3)}), Counted(1)),
    *(SimpleNamespace(a=1), argparse.Namespace(rounds=3)),
]


@rdt.actor
class Mirror:
    def echo(self, value: Any) -> Any:
        return value

    def nest(self) -> Any:
        tensor = rdt.tensor([1, 2, 3])
        return {"deep": [Frozen((tensor, tensor[1:]))], "point": Point(rdt.put("inner"), rdt.this_actor())}

    def open(self, nested: Any) -> Any:
        ref, maker = nested["point"]
        tensors = nested["deep"][0].item
        return [tensor.tolist() for tensor in tensors], rdt.get(ref), rdt.get(maker.echo.remote("called"))

    def unsendable(self) -> Any:
        return {"steps": [1, Frozen(object())]}


def check_nesting(mirror: rdt.Actor[Any]) -> None:
    wrappers: list[Callable[[Any], Any]] = [lambda x: [x], lambda x: {"x": x}, Frozen, lambda x: deque([x])]
    for wrap in wrappers:
        value: Any = 7
        for _ in range(100):
            value = wrap(value)
        assert rdt.get(mirror.echo.remote(value)) == value

    floors: list[list[Any]] = [[]]
    for _ in range(100_000):
        floors.append([floors[-1]])
    with raises(TypeError, "nested too deeply"):
        mirror.echo.remote(floors[-1])
    # CPython would overflow its stack if it freed them all at once.
    for floor in floors:
        floor.clear()


def check() -> None:
    a, b = Mirror.remote(), Mirror.remote()
    for value, echoed in zip(VALUES, rdt.get([a.echo.remote(value) for value in VALUES]), strict=True):
        assert type(echoed) is type(value) and repr(echoed) == repr(value), f"{value!r} came back as {echoed!r}"
    assert rdt.get(rdt.put(defaultdict(list, a=[1]))) == {"a": [1]}
    assert rdt.get(b.open.remote(a.nest.remote())) == ([[1, 2, 3], [2, 3]], "inner", "called")
    records: list[Any] = [rdt.describe(a), rdt.ModelEntry(name="w", dtype="U8", shape=(2,))]
    records += [rdt.manual.Region(owner=a, key=1, size=2), rdt.manual.Notification(sender=a, bytes=b"hi")]
    assert rdt.get(b.echo.remote(records)) == records
    assert rdt.get(b.echo.remote({a: 1, b: 2}))[b] == 2
    check_nesting(a)

    with raises(TypeError, "Mirror.echo: value[1]['f'] is of type function"):
        a.echo.remote([0, {"f": check}])
    with raises(rdt.Error, "the returned value['steps'][1].item is of type object"):
        rdt.get(a.unsendable.remote())
    circle: list[Any] = []
    circle.append(circle)
    with raises(TypeError, "contains itself"):
        rdt.put(circle)

    @dataclass
    class Local:
        pass

    with raises(TypeError, "defined inside a function"):
        rdt.put(Local())
    with raises(TypeError, "result 'bytes' cannot be written as JSON"):
        rdt.result("bytes", b"")
