"""The script's tensors as runs of bytes, unseen by autograd and by dispatch modes."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from rdt_native import pools, torch_tensors

_PLAIN = torch.Tensor, torch.nn.Parameter


@contextmanager
def untracked() -> Iterator[None]:
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction(), torch.no_grad():
        yield


def plain(tensor: Any, call: str) -> Any:
    """A tensor of real numbers over the same bytes."""
    if type(tensor) not in _PLAIN:
        if type(tensor).__name__ == "AsyncCollectiveTensor":
            return plain(tensor.trigger_wait(), call)
        if not isinstance(tensor, torch.Tensor) or tensor._python_dispatch:
            raise TypeError(f"{call} takes plain tensors, and not a {type(tensor).__name__}")
        with torch._C.DisableTorchFunction():
            tensor = tensor.as_subclass(torch.Tensor)
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_quantized:
        raise ValueError(f"{call} takes only dense tensors; convert this one with .to_dense()")
    if not (tensor.is_cpu or tensor.is_cuda):
        raise ValueError(f"{call} takes tensors on the CPU or on a GPU, and this one is on {tensor.device}")
    return torch.view_as_real(tensor.detach()) if tensor.is_complex() else tensor


def dtype_name(dtype: torch.dtype) -> str:
    return torch_tensors.HOST_DTYPES.get(dtype) or str(dtype).removeprefix("torch.")


def shown(tensors: Sequence[Any]) -> str:
    if len(tensors) == 1:
        return f"{dtype_name(tensors[0].dtype)}{list(tensors[0].shape)}"
    each = [shown([tensor]) for tensor in tensors]
    return f"{len(each)} x {each[0]}" if len(set(each)) == 1 else f"[{', '.join(each[:8])}{', ...' * (len(each) > 8)}]"


def extent(tensor: Any) -> tuple[int, int]:
    """The addresses from its first byte to its last."""
    start = tensor.data_ptr()
    size = tensor.nbytes if tensor.is_contiguous() else pools.extent(tensor.shape, tensor.stride()) * tensor.itemsize
    return start, start + size


def overlap(first: Any, second: Any) -> bool:
    (first_start, first_end), (second_start, second_end) = extent(first), extent(second)
    if max(first_start, second_start) >= min(first_end, second_end):
        return False
    has_gaps = first_end - first_start > first.nbytes or second_end - second_start > second.nbytes
    if not has_gaps or first_start == second_start:
        return True
    start = min(first_start, second_start)
    with untracked():
        marks = torch.zeros(max(first_end, second_end) - start, dtype=torch.bool, device="cpu")

        def bytes_of(tensor: Any) -> Any:
            strides = [stride * tensor.itemsize for stride in tensor.stride()]
            return marks.as_strided([*tensor.shape, tensor.itemsize], [*strides, 1], tensor.data_ptr() - start)

        bytes_of(first).fill_(True)
        return bool(bytes_of(second).any())


def require_storage(tensor: Any) -> None:
    storage = tensor.untyped_storage()
    if tensor.numel() and (not storage.nbytes() or extent(tensor)[1] > storage.data_ptr() + storage.nbytes()):
        raise RuntimeError(f"the storage of a {shown([tensor])} has been freed or shrunk under a call that uses it")


def is_one_run(tensor: Any) -> bool:
    """Whether its bytes in host memory are its values, in order."""
    return bool(tensor.is_cpu and tensor.is_contiguous() and not tensor.is_neg())


class Bytes:
    """Memory of ours that holds some of the script's tensors, one after another."""

    address = 0
    size = 0
    is_on_card = False

    def flat(self) -> Any:
        """As a tensor of bytes."""
        raise NotImplementedError

    def typed(self, like: Any, offset: int = 0) -> Any:
        return self.flat()[offset : offset + like.nbytes].view(like.dtype).view(like.shape)

    def fill(self, tensors: Sequence[Any]) -> None:
        self._copy(tensors, True)

    def drain(self, tensors: Sequence[Any]) -> None:
        self._copy(tensors, False)

    def _copy(self, tensors: Sequence[Any], is_inward: bool) -> None:
        offset = 0
        for tensor in tensors:
            size = tensor.nbytes
            require_storage(tensor)
            if offset + size > self.size:
                raise RuntimeError(f"a {shown([tensor])} has been resized under a call that uses it")
            if size and is_one_run(tensor) and not self.is_on_card:
                ours, theirs = self.address + offset, tensor.data_ptr()
                target, source = (ours, theirs) if is_inward else (theirs, ours)
                ctypes.memmove(target, source, size)
            elif size:
                with untracked(), torch.inference_mode():
                    ours, theirs = self.typed(tensor, offset), tensor.data
                    target, source = (ours, theirs) if is_inward else (theirs, ours)
                    target.copy_(source)
            offset += size


class HostBytes(Bytes):
    def __init__(self, data: memoryview) -> None:
        self.data, self.size = data, len(data)
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(data)) if data else 0

    def flat(self) -> Any:
        return torch.frombuffer(self.data, dtype=torch.uint8)
