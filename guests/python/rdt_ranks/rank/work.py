"""Making a call, and the work and the future by which the script waits for it."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from itertools import takewhile
from typing import Any

import torch
import torch.distributed as dist

from . import async_calls, link, order, profiling, progress, sites, threads, tracing, waiting
from .calls import Call, Group
from .messages import Receive

last_call: tuple[str, sites.Site] | None = None
"""Only its words, since its tensors must not be kept."""

_future_wait, _future_done = torch._C.Future.wait, torch._C.Future.done


def submit(call: Call, group: Group, is_async: bool) -> Work:
    global last_call
    link.require_open()
    threads.note_caller()
    with progress.lock:
        last_call = call.what(), call.site
        if tracing.is_on:
            call.made_at = tracing.now()
        async_calls.release_abandoned()
        order.place(call, group)
        call.profiled = profiling.begin(call, group)
        if is_async:
            async_calls.add(call)
        if group.shm is not None:
            group.shm.is_awaited = not is_async
        progress.submit(call)
    progress.complete_futures()
    work = Work(call, group)
    if not is_async:
        work.wait()
    elif not call.is_done:
        waiting.go_on_in_background()
    return work


def finish(call: Call, timeout: float) -> None:
    """Waits for it up to a timeout that fails it."""
    if not waiting.wait(call, timeout):
        _time_out(call)


def _time_out(call: Call) -> None:
    """That breaks its group for all members, as it does on gloo and NCCL."""
    group = call.group
    with progress.lock:
        if group is not None and not call.is_done:
            group.give_up(f"rank {link.rank} has timed out in {call.text()}")
            progress.give_up(call, f"Timed out after {group.timeout:g}s, which is the group's timeout")
            progress.give_up_on_broken_groups()
        progress.give_up(call, "it has timed out")
    progress.complete_futures()


def _poll(call: Call) -> None:
    waiting.poll()
    if call.group is not None and any(getattr(part, "mismatch", "") for part in call.running):
        # It can never end, and only a wait tells the driver why.
        finish(call, call.group.timeout)


class Work(dist.Work):  # type: ignore[misc]
    def __init__(self, call: Call, group: Group) -> None:
        super().__init__()
        self.call, self.group = call, group
        self.first_poll: float | None = None

    def __del__(self) -> None:
        async_calls.abandon(self.call)

    def wait(self, timeout: timedelta | None = None) -> bool:
        call = self.call
        if timeout is not None and timeout > timedelta(0):
            if not waiting.wait(call, timeout.total_seconds(), is_own_timeout=True):
                async_calls.mark_waited(call)
                raise dist.DistBackendError(f"{call.text()} has timed out after {timeout.total_seconds():g}s")
        elif not call.is_done:
            finish(call, self.group.timeout)
        if async_calls.has_any():
            self._finish_implied()
            async_calls.release(call)
        if call.error is not None:
            raise call.error
        return True

    def _finish_implied(self) -> None:
        call, group = self.call, self.group
        if call.error is not None or not order.ends_after_earlier(call, group):
            return
        with progress.lock:
            earlier = list(takewhile(lambda it: it.serial < call.serial, group.unfinished))
        for other in earlier:
            if other.is_collective:
                finish(other, group.timeout)
        group.ended_before = max(group.ended_before, call.serial)

    def synchronize(self) -> None:
        self.wait()

    block_current_stream = synchronize

    def is_completed(self) -> bool:
        call = self.call
        if not call.is_done:
            now = time.monotonic()
            self.first_poll = now if self.first_poll is None else self.first_poll
            _poll(call)
            if now - self.first_poll > self.group.timeout:
                _time_out(call)
        is_done = call.is_done
        if is_done:
            async_calls.release(call)
        return is_done

    def is_success(self) -> bool:
        return self.call.error is None

    def exception(self) -> Exception | None:
        return self.call.error

    def result(self) -> list[Any]:
        self.wait()
        return self.call.value()

    def _source_rank(self) -> int:
        [part] = self.call.parts
        if not isinstance(part, Receive) or part.source is None:
            raise RuntimeError("only the work of a receive that has ended has a source rank")
        return part.source

    source_rank = _source_rank

    def get_future(self) -> Future:
        call = self.call
        if torch._C._current_graph_task_id() != -1:
            # DDP waits for it in C++, in a callback at the end of `backward`, where nothing would take the call on.
            if torch._C._current_autograd_node() is None:
                self.wait()
            else:
                torch.autograd.Variable._execution_engine.queue_callback(self._wait_for_futures)
        with progress.lock:
            if call.future is None:
                call.future = Future(self)
                if call.is_done:
                    call.future.complete(call)
            future: Future = call.future
        return future

    def _wait_for_futures(self) -> None:
        """The callbacks of this one's may have made further calls."""
        self.wait()
        progress.complete_futures()
        while call := _first_with_future(self.call.serial):
            finish(call, self.group.timeout)
            if call.error is not None:
                raise call.error


def _first_with_future(since: int = 0) -> Call | None:
    with progress.lock:
        return next((call for call in progress.unfinished if call.future is not None and call.serial >= since), None)


class Future(torch.futures.Future):  # type: ignore[misc]
    def __init__(self, work: Work) -> None:
        super().__init__()
        self.work: Work | None = work
        self.is_gloo = work.group.is_gloo

    def complete(self, call: Call) -> None:
        self.work = None
        async_calls.release(call)
        if call.error is None:
            self.set_result(call.value())
        else:
            self.set_exception(call.error)

    def _before_callback(self) -> None:
        """NCCL's futures run a callback at once, so any collective in it has the same turn on every rank."""
        if self.is_gloo:
            return
        if (work := self.work) is not None:
            finish(work.call, work.group.timeout)
        progress.complete_futures()
        # Another thread may be completing it. Its error is for the callback.
        with suppress(Exception):
            _future_wait(self)

    def then(self, callback: Callable[[Any], Any]) -> Any:
        self._before_callback()
        return super().then(callback)

    def add_done_callback(self, callback: Callable[[Any], None]) -> None:
        self._before_callback()
        super().add_done_callback(callback)


def is_future_done(future: Any) -> bool:
    """Stands for every future's `done`, since any may follow from one of ours."""
    if not _future_done(future) and (call := _first_with_future()) is not None:
        _poll(call)
    return bool(_future_done(future))


def wait_for_future(future: Any) -> Any:
    """The same for `wait`."""

    def is_done() -> bool:
        return bool(_future_done(future))

    progress.complete_futures()
    while not is_done() and (call := _first_with_future()) is not None:
        if isinstance(future, Future) and (its_work := future.work) is not None:
            call = its_work.call
        timeout = call.group.timeout if call.group else 0
        if not waiting.wait(call, timeout, is_over=lambda call=call: call.is_done or is_done()):  # type: ignore[misc]
            _time_out(call)
    return _future_wait(future)
