"""In the simulator, looks at each of torch's operations while any tensor is held, to find the line that uses one."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache, wraps
from typing import Any

import torch
from rdt_native.torch_tensors import is_dtensor
from torch.utils._python_dispatch import TorchDispatchMode

from . import holds, sites

_PLAIN = torch.Tensor, torch.nn.Parameter
# These use only the shape, dtype or device of a tensor.
_METADATA_ONLY = {"_unsafe_view", "record_stream", "is_pinned", "is_same_size", "is_set_to", "_has_same_storage_numel"}


def _check(tensor: Any, is_written: bool, operation: str) -> None:
    if tensor.layout is torch.strided and tensor.is_cpu and not tensor.is_nested:
        for hold in holds.conflicts(tensor, is_written):
            hold.report(is_written, sites.here().after(f"{operation}()"))


@cache
def _accesses(operation: Any) -> list[tuple[int, str, bool]]:
    """The position and name of each argument whose elements it may use, and whether it writes them."""
    if not isinstance(operation, torch._ops.OpOverload) or "c10d" in operation.namespace:
        return []
    name = operation._opname
    is_metadata_only = name in _METADATA_ONLY or name.endswith("_like") or name.startswith(("new_", "sym_"))
    if is_metadata_only or operation.is_view or torch.Tag.inplace_view in operation.tags:
        return []
    return [
        (position, argument.name, argument.alias_info is not None and argument.alias_info.is_write)
        for position, argument in enumerate(operation._schema.arguments)
    ]


def _tensors_in(value: Any) -> Iterator[Any]:
    for item in value if isinstance(value, (list, tuple)) else [value]:
        local = item._local_tensor if is_dtensor(item) else item
        if type(local) in _PLAIN:
            yield local


class Watcher(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True
    is_in_operation = False

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(self, operation: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        for position, name, is_written in _accesses(operation):
            for tensor in _tensors_in(arguments[position] if position < len(arguments) else keywords.get(name)):
                _check(tensor, is_written, operation._opname)
        was_in_operation, self.is_in_operation = self.is_in_operation, True
        try:
            return operation(*arguments, **keywords)
        finally:
            self.is_in_operation = was_in_operation


_watcher = Watcher()


def adjust() -> None:
    """Watches if any tensor is held. The script may push and pop modes of its own, so ours lies under all."""
    if _watcher.is_in_operation:
        return
    stack = [torch._C._get_dispatch_stack_at(index) for index in range(torch._C._len_torch_dispatch_stack())]
    if (_watcher in stack) == holds.is_any_held():
        return
    for _ in stack:
        torch._C._pop_torch_dispatch_stack(None)
    others = [mode for mode in stack if mode is not _watcher]
    for mode in [_watcher, *others] if holds.is_any_held() else others:
        torch._C._push_on_torch_dispatch_stack(mode)


def _reading(method: Callable[..., Any], name: str) -> Callable[..., Any]:
    @wraps(method)
    def read(tensor: Any, *arguments: Any, **keywords: Any) -> Any:
        if holds.is_any_held() and type(tensor) in _PLAIN:
            _check(tensor, False, name)
        return method(tensor, *arguments, **keywords)

    return read


def install() -> None:
    """For the ways to read a tensor that are no operations."""
    for name in "tolist", "numpy", "__repr__":
        setattr(torch.Tensor, name, _reading(getattr(torch.Tensor, name), name.strip("_")))
