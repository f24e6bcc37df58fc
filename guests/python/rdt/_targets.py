"""Pairing the tensors of an object with those that a fetch writes. The host knows only their order."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from . import _wit
from ._errors import MismatchError
from ._records import record_of
from ._tensors import Tensor

Path = tuple[Any, ...]


def tensors_in(value: object) -> dict[Path, Tensor]:
    """Each tensor of a value, by the keys and positions that lead to it, in the order in which a payload lists them."""
    found: dict[Path, Tensor] = {}
    _search(value, (), found)
    return found


def _search(value: Any, path: Path, found: dict[Path, Tensor]) -> None:
    if type(value) is Tensor:
        found[path] = value
    elif isinstance(value, Mapping):
        for key, item in value.items():
            _search(item, (*path, key), found)
    elif isinstance(value, (list, tuple, set)):
        for index, item in enumerate(value):
            _search(item, (*path, index), found)
    elif record := record_of(value):
        _search(record.take_apart(value), path, found)


def handles(tensors: dict[Path, Tensor]) -> list[_wit.Tensor]:
    return [tensor._handle for tensor in tensors.values()]


def has_keys(value: object) -> bool:
    """Whether keys or fields say which tensor is which. Tensors in plain lists pair by their order."""
    if isinstance(value, (list, tuple)):
        return any(map(has_keys, value))
    record = record_of(value)
    return isinstance(value, Mapping) or (record is not None and record.has_fields)


def in_order_of(sources: dict[Path, Tensor], targets: dict[Path, Tensor]) -> dict[Path, Tensor]:
    """The targets, each in the position of the source that has its keys."""
    if sources.keys() != targets.keys():
        for path in sources:
            if path not in targets:
                raise MismatchError(f"`into` has no tensor at {_shown(path)}, where the source has one")
        extra = next(path for path in targets if path not in sources)
        raise MismatchError(f"`into` has a tensor at {_shown(extra)}, where the source has none")
    return {path: targets[path] for path in sources}


def require_order(sources: dict[Path, Tensor], targets: list[Path]) -> None:
    for source, target in zip(sources, targets, strict=True):
        if source != target:
            raise MismatchError(
                f"the object's tensor at {_shown(source)} landed in the target at {_shown(target)}; "
                "give `into` the object's order, or use rdt.get, which pairs them by key"
            )


def _shown(path: Path) -> str:
    return "".join(f"[{step!r}]" for step in path) or "its top"
