"""Between Python's numbers and a tensor's bytes."""

from __future__ import annotations

import math
import struct
from typing import Any

from ._errors import InvalidError

_FORMATS = {
    "BOOL": "?",
    "U8": "B",
    "I8": "b",
    "U16": "H",
    "I16": "h",
    "U32": "I",
    "I32": "i",
    "U64": "Q",
    "I64": "q",
    "F16": "e",
    "F32": "f",
    "F64": "d",
}
_BF16_NAN = 0x7FC0


def flatten(values: Any) -> tuple[list[int], list[Any]]:
    """The shape of nested sequences, and their numbers in row-major order."""
    shape: list[int] = []
    items = [values]
    while items and isinstance(items[0], (list, tuple, range)):
        length = len(items[0])
        if not all(isinstance(row, (list, tuple, range)) and len(row) == length for row in items):
            raise ValueError(f"the rows on axis {len(shape)} are not all of length {length}")
        shape.append(length)
        items = [item for row in items for item in row]
    return shape, items


def nest(numbers: list[Any], shape: tuple[int, ...]) -> Any:
    for axis in range(len(shape) - 1, 0, -1):
        length = shape[axis]
        numbers = [numbers[row * length : (row + 1) * length] for row in range(math.prod(shape[:axis]))]
    return numbers if shape else numbers[0]


def natural_dtype(numbers: list[Any]) -> str:
    if not numbers or not all(isinstance(number, int) for number in numbers):
        return "F32"
    return "BOOL" if all(isinstance(number, bool) for number in numbers) else "I64"


def to_bytes(numbers: list[Any], dtype: str) -> bytes:
    if dtype == "BF16":
        words = from_bytes(to_bytes(numbers, "F32"), "U32")
        return to_bytes([_round_to_bf16(word) for word in words], "U16")
    try:
        return struct.pack(f"<{len(numbers)}{_format(dtype)}", *numbers)
    except (struct.error, OverflowError) as error:
        raise ValueError(f"these values are not all {dtype} numbers: {error}") from None


def from_bytes(data: bytes, dtype: str) -> list[Any]:
    if dtype == "BF16":
        return from_bytes(to_bytes([half << 16 for half in from_bytes(data, "U16")], "U32"), "F32")
    code = _format(dtype)
    return list(struct.unpack(f"<{len(data) // struct.calcsize('<' + code)}{code}", data))


def _round_to_bf16(word: int) -> int:
    """To the nearest, and from a tie to the even one."""
    if word & 0x7FFFFFFF > 0x7F800000:
        return _BF16_NAN
    return (word + 0x7FFF + (word >> 16 & 1)) >> 16


def _format(dtype: str) -> str:
    if dtype not in _FORMATS:
        known = ", ".join([*_FORMATS, "BF16"])
        raise InvalidError(f"Python's numbers convert to {known}, not {dtype!r}; use `read` and `write` for bytes")
    return _FORMATS[dtype]
