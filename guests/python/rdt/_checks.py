"""Arguments on their way to the host. The native module checks plain ints and strs."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, SupportsIndex

if TYPE_CHECKING:
    from typing_extensions import Buffer

_LARGEST = 2**64 - 1
_UNLIMITED = 2**32 - 1


def wrong_type(name: str, wanted: str, value: object) -> TypeError:
    return TypeError(f"{name} must be {wanted}, not {'None' if value is None else type(value).__name__}")


def wrong_argument(name: str, wanted: str, value: object) -> Exception:
    name = f"each length in {name}" if name in ("shape", "block") else name
    if wanted.startswith((f"a {type(value).__name__} ", f"an {type(value).__name__} ")):
        return ValueError(f"{name} must be {wanted}, not {value!a}")
    return wrong_type(name, wanted.partition(" that ")[0], value)


def integer(value: SupportsIndex, name: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise wrong_type(name, "an int", value) from None


def lengths(shape: int | Iterable[int], name: str = "shape") -> list[int]:
    if isinstance(shape, int):
        return [shape]
    if isinstance(shape, str) or not hasattr(shape, "__iter__"):
        raise wrong_type(name, "an int or a sequence of ints", shape)
    return list(shape)


def block_shape(block: Sequence[int]) -> tuple[int, int]:
    if not isinstance(block, (tuple, list)):
        raise wrong_type("block", "a pair of ints", block)
    if len(block) != 2:
        raise ValueError(f"block must be a number of rows and one of columns, not {block!r}")
    return block[0], block[1]


def octets(value: Buffer, name: str) -> bytes:
    try:
        return value if type(value) is bytes else memoryview(value).tobytes()
    except TypeError:
        raise wrong_type(name, "bytes or another buffer", value) from None


def nanoseconds(seconds: float, name: str) -> int:
    if not isinstance(seconds, (int, float)):
        raise wrong_type(name, "a number of seconds", seconds)
    if not seconds >= 0:
        raise ValueError(f"{name} must be 0 or more seconds, not {seconds}")
    return round(min(seconds * 10**9, _LARGEST))


def at_least_one(value: int, name: str) -> int:
    if integer(value, name) < 1:
        raise ValueError(f"{name} must be 1 or more, not {value}")
    return value


def repeats(count: int, name: str) -> int:
    """A number of restarts or retries, for the host. As in Ray, -1 is no limit."""
    if integer(count, name) < -1:
        raise ValueError(f"{name} must be 0 or more, or -1 for no limit, not {count}")
    return _UNLIMITED if count == -1 else min(count, _UNLIMITED)


def timeout_nanoseconds(timeout: float | None) -> int | None:
    return None if timeout is None or timeout == float("inf") else nanoseconds(timeout, "timeout")
