"""Values that travel as the name of their class and their contents. All actors share one snapshot of the classes."""

from __future__ import annotations

import dataclasses
import enum
import importlib
from collections import Counter, OrderedDict, deque
from collections.abc import Callable
from functools import cache, reduce
from types import SimpleNamespace
from typing import Any, NamedTuple


class Record(NamedTuple):
    name: str
    take_apart: Callable[[Any], Any]
    rebuild: Callable[[Any], Any]
    has_fields: bool = False


def record_of(value: object) -> Record | None:
    return _record(value.__class__)  # type: ignore[arg-type]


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
def record_named(name: str) -> Record:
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
