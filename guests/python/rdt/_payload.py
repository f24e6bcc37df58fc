"""The values that CBOR has no type for. The native module writes and reads the rest, and tensors, refs and actors."""

from __future__ import annotations

import dataclasses
import enum
import importlib
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from functools import cache, reduce
from types import SimpleNamespace
from typing import Any, NamedTuple

Path = tuple[Any, ...]

# Registered tags, and one of this SDK alone.
_BIG, _BIG_NEGATIVE, _RECORD, _SET, _KEYWORDS = 2, 3, 27, 258, 0x72647471


class Keywords(list[str]):
    """Ends a call's arguments, and names the items just before it."""


class Field(str):
    """A step of a path that is an attribute, not a key."""


class Unsendable(TypeError):
    """Whoever sent the whole value knows what to call it, and raises `named` in place of this."""

    def __init__(self, culprit: object, whole: object) -> None:
        self.cls = type(culprit)
        self.path = next((path for path, item in walk(whole) if item is culprit), ())

    def named(self, whole: str, steps_in_name: int = 0) -> TypeError:
        advice = "send built-in values, dataclasses, named tuples, enums, tensors, refs or actors"
        if "<locals>" in self.cls.__qualname__:
            advice = "other actors cannot find a class that is defined inside a function"
        place = whole + shown(self.path[steps_in_name:])
        return TypeError(f"{place} is of type {self.cls.__name__}, which cannot be sent; {advice}")


class Record(NamedTuple):
    """A class whose values travel as its name and their contents. All actors have the same classes."""

    name: str
    take_apart: Callable[[Any], Any]
    rebuild: Callable[[Any], Any]
    has_fields: bool = False


def take_apart(value: Any, whole: object) -> tuple[int | None, object]:
    cls = type(value)
    if cls is int:
        number = value if value >= 0 else ~value
        return _BIG if value >= 0 else _BIG_NEGATIVE, number.to_bytes((number.bit_length() + 7) // 8)
    if cls is set or cls is Keywords:
        return _SET if cls is set else _KEYWORDS, list(value)
    if cls is defaultdict:
        return None, dict(value)
    if record := record_of(value):
        return _RECORD, [record.name, record.take_apart(value)]
    raise Unsendable(value, whole)


def rebuild(tag: int, contents: Any) -> object:
    if tag == _RECORD:
        return _record_named(contents[0]).rebuild(contents[1])
    if tag in (_SET, _KEYWORDS):
        return set(contents) if tag == _SET else Keywords(contents)
    return int.from_bytes(contents) if tag == _BIG else ~int.from_bytes(contents)


def walk(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """A value and all that is in it, in the order of its payload, each with the keys and positions that lead to it."""
    yield path, value
    record = record_of(value)
    if record and record.has_fields:
        for name, item in record.take_apart(value).items():
            yield from walk(item, (*path, Field(name)))
    elif isinstance(value, Mapping):
        for key, item in value.items():
            if type(key) is not str:
                yield from walk(key, (*path, Field("keys()[...]")))
            yield from walk(item, (*path, key))
    elif isinstance(value, (list, tuple, set, frozenset, deque)):
        for index, item in enumerate(value):
            yield from walk(item, (*path, index))


def shown(path: Path) -> str:
    return "".join(f".{step}" if isinstance(step, Field) else f"[{step!r}]" for step in path)


def record_of(value: object) -> Record | None:
    return _record(type(value))  # type: ignore[arg-type]


@cache
def _record(cls: type) -> Record | None:
    if "<locals>" in cls.__qualname__:
        return None
    name = f"{cls.__module__}:{cls.__qualname__}"
    if issubclass(cls, enum.Flag):
        return Record(name, lambda flag: flag.value, cls)
    if issubclass(cls, enum.Enum):
        return Record(name, lambda member: member.name, cls.__members__.__getitem__)
    if dataclasses.is_dataclass(cls):
        return Record(name, _fields, lambda fields: _with_fields(cls, fields), True)
    if issubclass(cls, tuple) and hasattr(cls, "_asdict"):
        return Record(name, cls._asdict, lambda fields: tuple.__new__(cls, fields.values()), True)
    if cls is SimpleNamespace or name == "argparse:Namespace":
        return Record(name, vars, lambda fields: cls(**fields), True)
    if cls in (OrderedDict, Counter):
        return Record(name, dict, cls)
    if cls is frozenset:
        return Record(name, list, cls)
    if cls is bytearray:
        return Record(name, bytes, cls)
    parts = _CONSTRUCTOR_ARGUMENTS.get(cls)
    return Record(name, parts, lambda arguments: cls(*arguments)) if parts else None


@cache
def _record_named(name: str) -> Record:
    module, path = name.split(":")
    cls: Any = importlib.import_module(module)
    record = _record(reduce(lambda outer, inner: getattr(outer, inner, None), path.split("."), cls) or object)
    if record is None:
        raise TypeError(f"a value of class {path} arrived, but module {module} does not have the class by that name")
    return record


_CONSTRUCTOR_ARGUMENTS: dict[type, Callable[[Any], list[Any]]] = {
    complex: lambda number: [number.real, number.imag],
    range: lambda span: [span.start, span.stop, span.step],
    slice: lambda span: [span.start, span.stop, span.step],
    deque: lambda queue: [list(queue), queue.maxlen],
}


def _fields(instance: Any) -> dict[str, Any]:
    """What `__post_init__` added comes along, since the receiver does not run it."""
    declared = (field.name for field in dataclasses.fields(instance))
    fields = {name: getattr(instance, name) for name in declared if hasattr(instance, name)}
    return fields | getattr(instance, "__dict__", {})


def _with_fields(cls: type, fields: dict[str, Any]) -> object:
    instance: object = cls.__new__(cls)  # type: ignore[call-overload]
    for name, value in fields.items():
        object.__setattr__(instance, name, value)
    return instance
