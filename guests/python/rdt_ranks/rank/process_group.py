"""torch's `ProcessGroup`, as Python and torch's own C++ call it. Some methods have had two names."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from datetime import timedelta
from types import SimpleNamespace
from typing import Any, NoReturn, SupportsIndex

import torch
import torch.distributed as dist

from . import composed, fast_path, forms, link, progress, work
from .calls import Call, Group, Part
from .joining import BACKEND
from .messages import Receive, Send
from .tensors import plain


def _listed(tensors: Any) -> list[Any]:
    return list(tensors) if isinstance(tensors, (list, tuple)) else [tensors]


def _one(name: str, tensors: Any) -> Any:
    """torch wraps each tensor in a list, which once had one for each of a process's GPUs."""
    if not isinstance(tensors, (list, tuple)):
        return tensors
    if len(tensors) != 1:
        raise NotImplementedError(f"rdt-host has no {name} of {len(tensors)} tensors on one rank; give one")
    return tensors[0]


def _list_in(name: str, lists: Sequence[Any]) -> Any:
    return _one(name, lists) if lists and isinstance(lists[0], (list, tuple)) else lists


def _op(opts: Any, op: Any = None) -> Any:
    """In place of the options, a direct caller may give the op."""
    given = getattr(opts, "reduceOp", opts) if op is None else op
    return dist.ReduceOp.SUM if given is None else given


def _root(opts: Any, root: int | None) -> int:
    return _int32(getattr(opts, "rootRank", opts or 0) if root is None else root, "a root")


def _int32(value: object, name: str) -> int:
    """torch's own groups leave this check to their C++ bindings."""
    if not isinstance(value, SupportsIndex):
        raise TypeError(f"{name} must be an int, not {type(value).__name__}")
    number = operator.index(value)
    if not -(1 << 31) <= number < 1 << 31:
        raise ValueError(f"{name} must fit 32 bits, and is {number}")
    return number


def unsupported(name: str) -> Callable[..., NoReturn]:
    def refuse(*arguments: Any, **keywords: Any) -> NoReturn:
        raise NotImplementedError(f"rdt-host's process group does not support {name}")

    return refuse


class ProcessGroup(dist.ProcessGroup):  # type: ignore[misc]
    # It is its own backend.
    supports_splitting = supports_time_estimate = supports_shrinking = False

    def __init__(self, group: Group, its_store: Any) -> None:
        super().__init__(group.rank, group.size)
        self.group, self.store = group, its_store
        # Without it, `batch_isend_irecv` gives a work for each of its calls.
        self.supports_coalescing = not group.is_gloo
        self.names = {"name": "", "description": ""}
        # The parts since `start_coalescing`.
        self.batch: list[Part] | None = None

    def getBackendName(self) -> str:
        """For C++, which would look for gloo's own object under gloo's name."""
        return BACKEND

    def name(self) -> str:
        return self.group.backend

    _get_backend_name = name

    def getGroupName(self) -> str:
        return self.names["name"]

    def setGroupName(self, name: str) -> None:
        self.names["name"] = name

    def getGroupDesc(self) -> str:
        return self.names["description"]

    def setGroupDesc(self, description: str) -> None:
        self.names["description"] = description

    def get_group_store(self) -> Any:
        return self.store

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device("cpu"), *[torch.device("cuda")] * torch.cuda.is_available()]

    @property
    def options(self) -> Any:
        return SimpleNamespace(backend=self.group.backend, _timeout=timedelta(seconds=self.group.timeout))

    def _get_backend(self, device: torch.device) -> ProcessGroup:
        return self

    get_backend = _get_backend

    def set_timeout(self, timeout: timedelta) -> None:
        self.group.timeout = timeout.total_seconds()

    _set_default_timeout = set_timeout

    def _get_sequence_number_for_group(self) -> int:
        return self.group.collectives_begun

    def _has_hooks(self) -> bool:
        return False

    def _submit(self, parts: Sequence[Part], result: list[Any], opts: Any) -> Any:
        """Gives a work, unless the parts join a batch."""
        if self.group.is_closed and parts:
            raise dist.DistBackendError(self.group.failure)
        if self.batch is not None:
            self.batch += parts
            return None
        return work.submit(Call(self.group, parts, result), self.group, getattr(opts, "asyncOp", True))

    def allreduce(self, tensors: Any, opts: Any = None, op: Any = None) -> Any:
        tensor = _one("all_reduce", tensors)
        is_blocking = type(opts) is dist.AllreduceOptions and not opts.asyncOp and self.batch is None
        if is_blocking and fast_path.all_reduce(self.group, tensor, opts.reduceOp):
            return None
        if tensor.is_sparse:
            composed.sparse_all_reduce(self.group, tensor, _op(opts, op))
            return self._submit([], [tensor], opts)
        return self._submit([forms.all_reduce(self.group, tensor, _op(opts, op))], [tensor], opts)

    def allreduce_coalesced(self, tensors: list[Any], opts: Any = None) -> Any:
        return self._submit([forms.all_reduce(self.group, tensor, _op(opts)) for tensor in tensors], tensors, opts)

    def reduce(self, tensors: Any, opts: Any = None, op: Any = None, root: int | None = None) -> Any:
        tensor, op = _one("reduce", tensors), _op(None if isinstance(opts, int) else opts, op)
        return self._submit([forms.reduce(self.group, tensor, _root(opts, root), op)], [tensor], opts)

    def broadcast(self, tensors: Any, opts: Any = None, root: int | None = None) -> Any:
        tensor = _one("broadcast", tensors)
        return self._submit([forms.broadcast(self.group, tensor, _root(opts, root))], [tensor], opts)

    def allgather(self, outputs: Any, tensors: Any, opts: Any = None) -> Any:
        outputs = _list_in("all_gather", outputs)
        begun = self._submit([forms.all_gather(self.group, outputs, _one("all_gather", tensors))], list(outputs), opts)
        if begun is not None and not self.group.is_gloo:
            # As on NCCL, which torch's own hooks for DDP rely on.
            begun.call.is_stacked = len({output.shape for output in outputs}) == 1
        return begun

    def allgather_coalesced(self, outputs: list[list[Any]], tensors: list[Any], opts: Any = None) -> Any:
        """`outputs` has a list for each rank."""
        if any(len(of_rank) != len(tensors) for of_rank in outputs):
            raise ValueError(f"all_gather_coalesced has an invalid output size: each list needs {len(tensors)} tensors")
        parts = [forms.all_gather(self.group, [it[at] for it in outputs], own) for at, own in enumerate(tensors)]
        return self._submit(parts, [tensor for of_rank in outputs for tensor in of_rank], opts)

    def all_gather_single(self, output: Any, tensor: Any, opts: Any = None) -> Any:
        return self.all_gather_single_coalesced([output], [tensor], opts)

    def all_gather_single_coalesced(self, outputs: list[Any], tensors: list[Any], opts: Any = None) -> Any:
        parts = [forms.all_gather_single(self.group, *pair) for pair in zip(outputs, tensors, strict=True)]
        return self._submit(parts, outputs, opts)

    _allgather_base, allgather_into_tensor_coalesced = all_gather_single, all_gather_single_coalesced

    def reduce_scatter(self, outputs: Any, inputs: Any, opts: Any = None, op: Any = None) -> Any:
        output, inputs = _one("reduce_scatter", outputs), _list_in("reduce_scatter", inputs)
        return self._submit([forms.reduce_scatter(self.group, output, inputs, _op(opts, op))], [output], opts)

    def reduce_scatter_single(self, output: Any, tensor: Any, opts: Any = None) -> Any:
        return self.reduce_scatter_single_coalesced([output], [tensor], opts)

    def reduce_scatter_single_coalesced(self, outputs: list[Any], tensors: list[Any], opts: Any = None) -> Any:
        pairs = zip(outputs, tensors, strict=True)
        return self._submit([forms.reduce_scatter_single(self.group, *it, _op(opts)) for it in pairs], outputs, opts)

    _reduce_scatter_base, reduce_scatter_tensor_coalesced = reduce_scatter_single, reduce_scatter_single_coalesced

    def gather(self, outputs: Any, tensors: Any, opts: Any = None, root: int | None = None) -> Any:
        outputs = _list_in("gather", outputs)
        part = forms.gather(self.group, outputs, _one("gather", tensors), _root(opts, root))
        return self._submit([part], list(outputs), opts)

    def gather_single(self, output: Any, tensor: Any, opts: Any = None) -> Any:
        return self._submit([forms.gather(self.group, output, tensor, _root(opts, None))], _listed(output), opts)

    gather_into_tensor = gather_single

    def scatter(self, outputs: Any, inputs: Any, opts: Any = None, root: int | None = None) -> Any:
        output = _one("scatter", outputs)
        part = forms.scatter(self.group, output, _list_in("scatter", inputs), _root(opts, root))
        return self._submit([part], [output], opts)

    def alltoall(self, outputs: list[Any], inputs: list[Any], opts: Any = None) -> Any:
        return self._submit([forms.all_to_all(self.group, outputs, inputs)], outputs, opts)

    def all_to_all_single(
        self, output: Any, tensor: Any, out_rows: list[int], in_rows: list[int], opts: Any = None
    ) -> Any:
        return self._submit([forms.all_to_all_single(self.group, output, tensor, out_rows, in_rows)], [output], opts)

    alltoall_base = all_to_all_single

    def barrier(self, opts: Any = None) -> Any:
        if torch.cuda.is_initialized():
            torch.cuda.current_stream().synchronize()
        timeout = getattr(opts, "timeout", timedelta(0))
        if timeout <= timedelta(0) or opts.asyncOp:
            return self._submit([forms.barrier(self.group)], [], opts)
        begun = self._submit([forms.barrier(self.group)], [], None)
        begun.wait(timeout)
        return begun

    def monitored_barrier(self, timeout: timedelta | None = None, wait_all_ranks: bool = False) -> None:
        seconds = self.group.timeout if timeout is None else timeout.total_seconds()
        composed.monitored_barrier(self.group, seconds, wait_all_ranks)

    def _post(self, part: Part) -> Any:
        return self._submit([part], [*part.reads, *part.writes], None)

    def send(self, tensors: Any, dstRank: int, tag: int = 0) -> Any:
        tensor, peer = plain(_one("send", tensors), "send"), _int32(dstRank, "the rank to send to")
        return self._post(Send(self.group, tensor, peer, _int32(tag, "a tag")))

    def recv(self, tensors: Any, srcRank: int | None, tag: int = 0) -> Any:
        tensor = plain(_one("recv", tensors), "recv")
        peer = None if srcRank is None else _int32(srcRank, "the rank to receive from")
        return self._post(Receive(self.group, tensor, peer, _int32(tag, "a tag")))

    def recv_anysource(self, tensors: Any, tag: int = 0) -> Any:
        return self.recv(tensors, None, tag)

    recvAnysource = recv_anysource

    def start_coalescing(self, device: torch.device) -> None:
        self.batch = []

    def end_coalescing(self, device: torch.device) -> Any:
        parts, self.batch = self.batch or [], None
        return self._submit(parts, [tensor for part in parts for tensor in part.writes], None)

    _start_coalescing, _end_coalescing = start_coalescing, end_coalescing

    def _wait_for_pending_works(self) -> None:
        for call in list(self.group.unfinished):
            work.finish(call, self.group.timeout)

    def shutdown(self) -> None:
        if not link.refusal:
            self._wait_for_pending_works()
        self.group.close("the group has been destroyed")

    def abort(self) -> None:
        with progress.lock:
            self.group.close("the group has been aborted")
            for call in reversed(list(self.group.unfinished)):
                progress.give_up(call, self.group.failure)
        progress.complete_futures()


for _name in (
    *("split_group", "merge_remote_group", "new_window", "reconfigure", "get_reconfigure_handle"),
    *("register_pre_hook", "register_post_hook", "register_abort_hook", "_register_on_completion_hook"),
    *("_enable_collectives_timing", "_add_ephemeral_timeout"),
):
    setattr(ProcessGroup, _name, unsupported(_name))
