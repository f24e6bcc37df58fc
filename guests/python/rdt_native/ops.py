"""The waits for the host's ops, after which staged targets get their bytes. `objects` has the ops themselves."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Sequence
from itertools import count
from typing import Any

from . import IS_SIMULATED, channel, clocks, codec
from .calls import Error, Resource, fallible, is_kind, own, plain, refusal, same, unanswered
from .codec import flag, listed, optional, u32, u64
from .staging import Targets

# A thread other than the first waits in slices, from the first length up to the second, and gives way between them.
_SLICES = 500_000, 1_000_000_000 if IS_SIMULATED else 4_000_000
_SECONDS_BETWEEN_SLICES = 0.0002
# After so many with no other thread's call between, a simulated wait is made whole, so that a deadlock shows.
_MOST_IDLE_SLICES = 1000

_tokens = count()
# The ops whose targets are staged and have yet to be copied out, and the tokens of those that have ended.
_followed: dict[int, tuple[Resource, Targets]] = {}
_ended: deque[int] = deque()
_STATUS = channel.number_of("objects.[method]op.status")
_follow = unanswered("native.follow", op=own, token=u64)
_unfollow = unanswered("native.unfollow", op=own)
_wait = fallible("ops.wait", same, uses_memory=False, ops=listed(own), num_returns=u32, timeout=optional(u64))
_wait_watched = fallible("ops.wait-watched", same, uses_memory=False, block=flag, timeout=optional(u64))
now = plain("ops.now", uses_memory=False)
channel.on_news.append(lambda news: _ended.extend(news[2]))


def follow(op: Resource, targets: Targets) -> None:
    """Has the staged targets copied out once the op has ended."""
    with channel.lock:
        targets.token = next(_tokens)
        _followed[targets.token] = op, targets
        targets.claim()
        _follow(op, targets.token)


def unfollow(op: Resource, targets: Targets) -> None:
    if _followed.pop(targets.token, None) is not None:
        _unfollow(op)
    targets.unclaim()


def copy_out_ended() -> None:
    """Comes after each call by which the actor may learn that an op has ended, even one that it has dropped."""
    if not _followed:
        return
    # Another thread that waits for the same op must not go on before the copy.
    with channel.lock:
        while _ended:
            token = _ended.popleft()
            if token in _followed:
                _copy_out(*_followed[token])
                del _followed[token]


def _copy_out(op: Resource, targets: Targets) -> None:
    """Only the op's own waiter gets an error."""
    targets.unclaim()
    is_ok, error = channel.ask(_STATUS, codec.head(codec.ARRAY, 1) + op.code, False)[0]
    if not is_ok:
        # This drops the handle.
        Error(error)
        return
    try:
        targets.copy_out()
    except Exception as failure:
        targets.failure = failure


def is_on_other_thread() -> bool:
    return threading.get_ident() != threading.main_thread().ident


def _wait_in_slices(ops: Sequence[Resource], wanted: int, timeout: int | None) -> Any:
    length, end, idle_slices = _SLICES[0], None if timeout is None else now() + timeout, 0
    while True:
        left = None if end is None else max(0, end - now())
        if left is None and IS_SIMULATED and idle_slices > _MOST_IDLE_SLICES:
            return _wait(ops, wanted, None)
        try:
            return _wait(ops, wanted, length if left is None else min(length, left))
        except Exception as error:
            if not is_kind(error, "timeout"):
                raise
        if timeout is not None and left is not None and left <= length:
            raise refusal("timeout", f"a wait timed out after {timeout / 1e9:g}s")
        length = min(2 * length, _SLICES[1])
        clocks.real_sleep(_SECONDS_BETWEEN_SLICES)
        idle_slices = idle_slices + 1 if channel.last_thread == threading.get_ident() else 0


def wait(ops: Sequence[Resource], wanted: int, timeout: int | None) -> list[int]:
    ended: list[int] = (_wait_in_slices if is_on_other_thread() else _wait)(ops, wanted, timeout)
    copy_out_ended()
    return ended


def wait_watched(block: bool, timeout: int | None) -> list[int]:
    tokens: list[int] = _wait_watched(block, timeout)
    copy_out_ended()
    return tokens
