"""NumPy's basic indexing, as the host's views."""

from __future__ import annotations

from collections.abc import Iterable
from types import EllipsisType
from typing import TypeAlias

from . import _wit
from ._checks import integer, wrong_type
from ._errors import InvalidError, OutOfBoundsError

Subscript: TypeAlias = int | slice | list[int] | range | EllipsisType | None
Index: TypeAlias = Subscript | tuple[Subscript, ...]


def position(index: int, length: int, name: str = "index") -> int:
    """Counts a negative index from the end."""
    index = integer(index, name)
    if not -length <= index < length:
        raise OutOfBoundsError(f"{name} {index} is out of bounds for a length of {length}")
    return index % length


def taken(view: _wit.Tensor, indices: Iterable[int]) -> _wit.Tensor:
    shape = view.shape()
    if not shape:
        raise OutOfBoundsError("a scalar has no axis to take from")
    return view.take([position(index, shape[0]) for index in indices])


def indexed(view: _wit.Tensor, index: Index) -> _wit.Tensor:
    shape = view.shape()
    subscripts = _for_each_axis(list(index) if isinstance(index, tuple) else [index], len(shape))
    listed = None
    if subscripts and isinstance(subscripts[0], (list, range)):
        listed, subscripts[0] = subscripts[0], slice(None)
        if any(isinstance(item, bool) for item in listed):
            raise InvalidError("a mask is no view; list the positions instead")

    kept: list[int] = []
    axis = 0
    for subscript in subscripts:
        if subscript is None:
            kept.append(1)
            continue
        length = shape[axis]
        if isinstance(subscript, slice):
            start, stop, step = subscript.indices(length)
            if step < 0:
                raise InvalidError("a view cannot step backwards; on the first axis, list the positions instead")
            kept.append(len(range(start, stop, step)))
        elif isinstance(subscript, (list, range)):
            raise InvalidError("only the first axis takes a list of positions")
        elif isinstance(subscript, int) and not isinstance(subscript, bool):
            start = position(subscript, length)
            stop, step = start + 1, 1
        else:
            raise wrong_type("an index", "an int, a slice, a list of ints, ... or None", subscript)
        if (start, stop, step) != (0, length, 1):
            view = view.slice(axis, start, max(start, stop), step)
        axis += 1
    if not all(isinstance(subscript, slice) for subscript in subscripts):
        view = view.reshape(kept)
    return view if listed is None else taken(view, listed)


def _for_each_axis(subscripts: list[Subscript], axes: int) -> list[Subscript]:
    """Spells out the axes that `...`, or the end of the index, leaves whole."""
    if subscripts.count(...) > 1:
        raise InvalidError("an index can have only one ...")
    given = sum(subscript is not None and subscript is not ... for subscript in subscripts)
    if given > axes:
        raise OutOfBoundsError(f"{given} indices are too many for a tensor of {axes} axes")
    gap = subscripts.index(...) if ... in subscripts else len(subscripts)
    return [*subscripts[:gap], *[slice(None)] * (axes - given), *subscripts[gap + 1 :]]
