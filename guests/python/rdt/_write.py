"""From Python values to payloads."""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Callable, Collection
from typing import Any, TypeAlias

from . import _format, _wit
from ._format import ARRAY, BYTES, MAP, NEGATIVE, TAG, TEXT, UNSIGNED
from ._records import record_of
from ._tensors import Tensor

Sides: TypeAlias = tuple[list[_wit.Tensor], list[_wit.Ref], list[_wit.Actor]]
Writer: TypeAlias = Callable[[Any, list[bytes], Sides], None]

_BYTE = [bytes([value]) for value in range(256)]
_pack_16, _pack_32, _pack_64, _pack_float = (struct.Struct(f">B{code}").pack for code in "HIQd")


class Unsendable(Exception):
    """Gathers the path to a value while it passes out through the containers around it."""

    def __init__(self, cls: type) -> None:
        self.cls = cls
        self.path = ""

    def within(self, step: str) -> None:
        self.path = step + self.path


def refusal(error: Unsendable | RecursionError, root: str) -> TypeError:
    if isinstance(error, RecursionError):
        return TypeError(f"{root} cannot be sent: it contains itself, or is nested too deeply")
    advice = "send built-in values, dataclasses, named tuples, enums, tensors, refs or actors"
    if "<locals>" in error.cls.__qualname__:
        advice = "other actors cannot find a class that is defined inside a function"
    return TypeError(f"{root}{error.path} is of type {error.cls.__name__}, which cannot be sent; {advice}")


def pack(value: object, root: str) -> _wit.Value:
    """Hands a value to the host. `root` is what an error calls it."""
    out: list[bytes] = []
    sides: Sides = ([], [], [])
    try:
        writer_for(type(value), write_record)(value, out, sides)
    except (Unsendable, RecursionError) as error:
        raise refusal(error, root) from None
    return _wit.Value.pack(b"".join(out), sides[0], sides[1], sides[2])


def head(major: int, number: int) -> bytes:
    if number < 24:
        return _BYTE[major + number]
    if number < 0x100:
        return _BYTE[major + 24] + _BYTE[number]
    if number < 0x10000:
        return _pack_16(major + 25, number)
    if number < 0x100000000:
        return _pack_32(major + 26, number)
    return _pack_64(major + 27, number)


def write_record(value: object, out: list[bytes], sides: Sides) -> None:
    record = record_of(value)
    if record is None:
        raise Unsendable(type(value))
    out.append(_RECORD)
    _write_str(record.name, out, sides)
    contents = record.take_apart(value)
    if record.has_fields:
        _write_dict(contents, out, sides, ".{}")
    else:
        _WRITERS[type(contents)](contents, out, sides)


def write_as_handle(cls: type, tag: int) -> None:
    """Has each mention of an instance add an entry to the tag's side list."""
    mark, side = head(TAG, tag), tag - _format.TENSOR

    def write(value: Any, out: list[bytes], sides: Sides) -> None:
        listed: list[Any] = sides[side]
        out.append(mark + head(UNSIGNED, len(listed)))
        listed.append(value._handle)

    _WRITERS[cls] = write


def _write_int(value: int, out: list[bytes], sides: Sides) -> None:
    major, number = (UNSIGNED, value) if value >= 0 else (NEGATIVE, ~value)
    if number >> 64:
        out.append(head(TAG, _format.BIG if value >= 0 else _format.BIG_NEGATIVE))
        _write_bytes(number.to_bytes((number.bit_length() + 7) // 8), out, sides)
    else:
        out.append(head(major, number))


def _write_bytes(value: bytes, out: list[bytes], sides: Sides) -> None:
    out += head(BYTES, len(value)), value


def _write_str(value: str, out: list[bytes], sides: Sides) -> None:
    encoded = value.encode()
    out += head(TEXT, len(encoded)), encoded


def _write_list(value: Collection[object], out: list[bytes], sides: Sides) -> None:
    out.append(head(ARRAY, len(value)))
    for item in value:
        try:
            writer_for(type(item), write_record)(item, out, sides)
        except Unsendable as error:
            error.within(f"[{next(index for index, other in enumerate(value) if other is item)}]")
            raise


def _write_tuple(value: tuple[object, ...], out: list[bytes], sides: Sides) -> None:
    out.append(_TUPLE)
    _write_list(value, out, sides)


def _write_set(value: set[object], out: list[bytes], sides: Sides) -> None:
    out.append(_SET)
    _write_list(value, out, sides)


def _write_dict(value: dict[Any, object], out: list[bytes], sides: Sides, step: str = "[{!r}]") -> None:
    out.append(head(MAP, len(value)))
    for key, item in value.items():
        try:
            writer_for(type(key), write_record)(key, out, sides)
        except Unsendable as error:
            error.within(".keys()[...]")
            raise
        try:
            writer_for(type(item), write_record)(item, out, sides)
        except Unsendable as error:
            error.within(step.format(key))
            raise


_TUPLE, _SET, _RECORD = head(TAG, _format.TUPLE), head(TAG, _format.SET), head(TAG, _format.RECORD) + head(ARRAY, 2)

_WRITERS: dict[type, Writer] = {
    type(None): lambda value, out, sides: out.append(_BYTE[_format.NULL]),
    bool: lambda value, out, sides: out.append(_BYTE[_format.TRUE if value else _format.FALSE]),
    float: lambda value, out, sides: out.append(_pack_float(_format.FLOAT, value)),
    int: _write_int,
    bytes: _write_bytes,
    str: _write_str,
    list: _write_list,
    tuple: _write_tuple,
    set: _write_set,
    dict: _write_dict,
    defaultdict: _write_dict,
}
writer_for = _WRITERS.get
write_as_handle(Tensor, _format.TENSOR)
