"""From payloads to Python values. A workload is one component, so every payload is one that `_write` made."""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any

from . import _format, _wit
from ._format import ARRAY, BYTES, FLOAT, MAP, NEGATIVE, NULL, TAG, TEXT, TRUE, UNSIGNED
from ._records import record_named
from ._tensors import Tensor

_unpack_float = struct.Struct(">d").unpack_from
_UNPACK = {24 + order: struct.Struct(f">{code}").unpack_from for order, code in enumerate("BHIQ")}
_NOTHING = bytes([NULL])

_SIDES: dict[int, tuple[Callable[[_wit.Value], list[Any]], Callable[[Any], object]]] = {}
_TAGS: dict[int, Callable[[Any], object]] = {
    _format.BIG: int.from_bytes,
    _format.BIG_NEGATIVE: lambda digits: ~int.from_bytes(digits),
    _format.RECORD: lambda parts: record_named(parts[0]).rebuild(parts[1]),
    _format.SET: set,
    _format.TUPLE: tuple,
}


def read_as_handle(cls: Callable[[Any], object], tag: int, side: Callable[[_wit.Value], list[Any]]) -> None:
    _SIDES[tag] = side, cls


def unpack(value: _wit.Value) -> Any:
    data = value.payload()
    return None if data == _NOTHING else read(data, 0, value, {})[0]


def read_head(data: bytes, at: int) -> tuple[int, int]:
    """The number in the head at `at`, and where the head ends."""
    low = data[at] & 31
    if low < 24:
        return low, at + 1
    return _UNPACK[low](data, at + 1)[0], at + 1 + (1 << low - 24)


def read(data: bytes, at: int, value: _wit.Value, sides: dict[int, list[Any]]) -> tuple[Any, int]:
    """The item at `at`, and where it ends. `sides` has the side lists that have been needed so far."""
    first = data[at]
    if first < 24:
        return first, at + 1
    if first == FLOAT:
        return _unpack_float(data, at + 1)[0], at + 9
    if first >= 0xE0:
        return None if first == NULL else first == TRUE, at + 1
    major = first & 0xE0
    number, at = read_head(data, at)
    if major == UNSIGNED:
        return number, at
    if major == TAG:
        item, at = read(data, at, value, sides)
        if number not in _SIDES:
            return _TAGS[number](item), at
        side, cls = _SIDES[number]
        if number not in sides:
            sides[number] = side(value)
        return cls(sides[number][item]), at
    if major == TEXT:
        return data[at : at + number].decode(), at + number
    if major == ARRAY:
        items = []
        for _ in range(number):
            item, at = read(data, at, value, sides)
            items.append(item)
        return items, at
    if major == MAP:
        mapping = {}
        for _ in range(number):
            key, at = read(data, at, value, sides)
            mapping[key], at = read(data, at, value, sides)
        return mapping, at
    if major == BYTES:
        return data[at : at + number], at + number
    assert major == NEGATIVE
    return ~number, at


read_as_handle(Tensor, _format.TENSOR, _wit.Value.tensors)
