"""Moving the storage of torch tensors into the pool."""

from __future__ import annotations

import dataclasses
import gc
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from . import pools, torch_tensors, versions
from .foreign import span_of
from .pools import Span
from .tensors import Tensor, allocate_blank

# A norm's forward pass updates these buffers, and leaves their versions as they were.
_WRITTEN_WITH_NO_VERSION = "running_mean", "running_var"


def named_tensors(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, torch.Tensor):
        yield name, torch_tensors.local(value)
        return
    if isinstance(value, torch.nn.Module):
        members: Iterable[Any] = [*value.named_parameters(), *value.named_buffers()]
    elif isinstance(value, Mapping):
        members = value.items()
    elif dataclasses.is_dataclass(value):
        members = [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    elif isinstance(value, Iterable) and not isinstance(value, (str, bytes)) and not hasattr(value, "__dlpack__"):
        members = enumerate(value)
    else:
        place = f" at {name}" if name else ""
        raise TypeError(
            f"expected a module, a torch tensor or a structure of them, and got a {type(value).__name__}{place}"
        )
    for key, member in members:
        yield from named_tensors(member, f"{name}.{key}" if name else str(key))


class _Storage:
    """The tensors that were given of one storage."""

    def __init__(self, name: str, first: Any) -> None:
        self.layout = torch_tensors.layout_of(first)
        shown = self.layout.shown()
        self.name = f"{name} (a shared {shown})" if name else f"a shared {shown}"
        self.has_uncounted_writes = name.rpartition(".")[2] in _WRITTEN_WITH_NO_VERSION
        self.tensors: dict[int, Any] = {}

    def add(self, tensor: Any) -> None:
        # A view keeps its base, which must go on having the same bytes.
        for member in tensor, tensor._base:
            if member is not None and member.untyped_storage().data_ptr() == self.layout.storage:
                self.tensors[id(member)] = member

    def has_other_views(self) -> bool:
        storage = next(iter(self.tensors.values())).untyped_storage()
        # That object is one user too.
        return bool(torch._C._storage_Use_Count(storage._cdata) > len(self.tensors) + 1)

    def move(self, span: Span) -> None:
        new = torch_tensors.storage_of(span)
        new[: self.layout.storage_size].copy_(next(iter(self.tensors.values())).untyped_storage())
        for tensor in self.tensors.values():
            offset = tensor.storage_offset() * tensor.element_size()
            with torch.inference_mode(tensor.is_inference()):
                tensor.data = torch_tensors.over(new, tensor.dtype, tensor.shape, tensor.stride(), offset)

    def export(self, span: Span) -> None:
        if not any(tensor.is_inference() for tensor in self.tensors.values()):
            span.tensor.counters = [_counter_of(tensor) for tensor in self.tensors.values()]
        span.is_shared = True
        versions.export(span.tensor, self.name, self.has_uncounted_writes)


def _counter_of(tensor: Any) -> Any:
    """A tensor that has this one's version counter, and none of its memory."""
    with torch.inference_mode(False):
        counter = tensor.detach()
        counter.data = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
    return counter


def share(value: Any) -> None:
    storages: dict[int, _Storage] = {}
    for name, tensor in named_tensors(value):
        address = tensor.untyped_storage().data_ptr()
        span = pools.spans.get(address)
        if tensor.numel() and not (span is not None and span.is_shared):
            if address not in storages:
                storages[address] = _Storage(name, tensor)
            storages[address].add(tensor)
    # One that has come from another actor is in the pool already.
    in_place = {address: span for address in storages if (span := pools.spans.get(address)) is not None}
    moved = [storage for address, storage in storages.items() if address not in in_place]
    if any(storage.has_other_views() for storage in moved):
        gc.collect()
    for storage in moved:
        if storage.has_other_views():
            raise ValueError(
                f"{storage.name.replace('a shared ', 'a ')} has other views, which would keep the old memory; share "
                "them all in one call, or a module and not its state_dict, and do so before any forward pass"
            )
    for address, span in in_place.items():
        storages[address].export(span)
    blanks = allocate_blank([("U8", [it.layout.storage_size], it.layout.memory) for it in moved])
    for storage, blank in zip(moved, blanks, strict=True):
        span = span_of(blank)
        storage.move(span)
        storage.export(span)
    _count_fused_steps()


def exports_of(value: Any) -> list[Tensor]:
    """The host's tensors for the shared storages of these tensors."""
    spans = (pools.spans.get(tensor.untyped_storage().data_ptr()) for _, tensor in named_tensors(value))
    return list(dict.fromkeys(span.tensor for span in spans if span is not None and span.is_shared))


@cache
def _count_fused_steps() -> None:
    """A fused optimiser writes its parameters and leaves their versions as they were."""

    def after_step(optimizer: Any, *_: object) -> None:
        for group in optimizer.param_groups:
            if group.get("fused"):
                for parameter in group["params"]:
                    if parameter.grad is not None:
                        torch.autograd.graph.increment_version(torch_tensors.local(parameter))

    register_optimizer_step_post_hook(after_step)
