"""Begins each call in its turn, and takes its parts on as what they wait for ends.

All of this runs under `lock`, on whichever thread makes a call or waits for one.
"""

from __future__ import annotations

import _thread
from collections import deque
from itertools import count

import rdt
from rdt_native import ops, wit
from rdt_native.objects import Op
from torch.distributed import DistBackendError

from . import link, profiling, tracing
from .calls import Call, Group, Mismatched, Part, Phase, Steps
from .shm_channel import ShmChannel

# A sleep on a channel is this long at most, or the shorter time if there is anything else to look at.
_SHM_SECONDS, _SHORT_SHM_SECONDS = 0.02, 0.0005

lock = _thread.RLock()
unfinished: dict[Call, None] = {}
steps_taken = 0
"""It rises whenever a part goes on."""

_tokens = count()
_watched: dict[int, tuple[Call, Part, Op]] = {}
# By the numbers of their phases, of which only the first on each channel can go on.
_on_shm: dict[ShmChannel, dict[int, tuple[Call, Part]]] = {}
_groups_with_queues: dict[Group, None] = {}
# Calls whose futures are yet to be told.
_ended: deque[Call] = deque()
# A timer that ends a step, with its token and its time.
_alarm: tuple[int, Op, float] | None = None
# The request that is answered when a rank is lost or a group breaks, with its token.
_losses: tuple[int, Op] | None = None


def submit(call: Call) -> None:
    unfinished[call] = None
    tracing.narrate("calls", call)
    group = call.group
    if group is not None:
        group.unfinished[call] = None
        if group.queue or call.after:
            group.queue.append(call)
            _groups_with_queues[group] = None
            return _begin_queued()
    _begin(call)


def _begin(call: Call) -> None:
    call.after = ()
    # Each is a part of the call before any can end it.
    call.running = {part: _steps(call, part) for part in call.parts}
    for part in call.parts:
        _advance(call, part)
    if not call.parts:
        _finish(call)


def _steps(call: Call, part: Part) -> Steps:
    yield from part.run(call)


def _advance(call: Call, part: Part, error: Exception | None = None) -> None:
    global steps_taken
    steps_taken += 1
    steps = call.running[part]
    try:
        awaited = next(steps, None) if error is None else steps.throw(error)
    except Mismatched:
        return
    except Exception as raised:
        awaited = None
        call.error = call.error or _for_script(call, part, raised)
    if isinstance(awaited, Phase):
        _on_shm.setdefault(awaited.shm, {})[awaited.number] = call, part
    elif awaited is not None:
        token = next(_tokens)
        _watched[token] = call, part, awaited
        wit.watch(awaited, token)
    else:
        tracing.note(call, part)
        del call.running[part]
        if not call.running:
            _finish(call)


def _for_script(call: Call, part: Part, error: Exception) -> Exception:
    if isinstance(error, (rdt.Error, TimeoutError, DistBackendError)):
        error = DistBackendError(f"{call.site.after(part.text())} has failed: {error}")
    return error


def _finish(call: Call) -> None:
    call.is_done = True
    del unfinished[call]
    tracing.narrate("ends" if call.error is None else "fails in", call)
    if call.group is not None:
        del call.group.unfinished[call]
    if call.profiled is not None:
        profiling.end(call.profiled)
    if call.future is not None:
        _ended.append(call)


def _begin_queued() -> None:
    """Begins the calls whose turn has come."""
    has_begun = bool(_groups_with_queues)
    while has_begun:
        has_begun = False
        for group in list(_groups_with_queues):
            while group.queue and all(earlier.is_done for earlier in group.queue[0].after):
                _begin(group.queue.popleft())
                has_begun = True
            if not group.queue:
                del _groups_with_queues[group]


def has_futures_to_complete() -> bool:
    return bool(_ended)


def complete_futures() -> None:
    """After a step, and not under `lock`, since their callbacks may wait for what another thread is yet to do."""
    while _ended:
        with lock:
            call = _ended.popleft() if _ended else None
        if call is not None:
            call.future.complete(call)


def step(seconds: float) -> None:
    """Takes on whatever can go on, after waiting up to this long for anything to."""
    before = steps_taken
    if _on_shm and _step_on_shm(seconds):
        seconds = 0
    if _watched or (steps_taken == before and (seconds or _losses is not None)):
        _step_on_host(seconds)
    _begin_queued()


def has_phases() -> bool:
    return bool(_on_shm)


def set_alarm(now: float, seconds: float) -> None:
    """Ends a step within so long. It stands in for a short timeout, past which the simulator holds nothing up."""
    global _alarm
    if _alarm is None or _alarm[2] > now + seconds:
        _alarm = next(_tokens), wit.timer(round(seconds * 1e9)), now + seconds
        wit.watch(_alarm[1], _alarm[0])


def _step_on_shm(seconds: float) -> bool:
    """Whether it has done the waiting."""
    firsts = [(shm, shm.phases_ended + 1) for shm, phases in _on_shm.items() if shm.phases_ended + 1 in phases]
    if seconds and firsts and not any([shm.is_ready(phase) for shm, phase in firsts]):
        shm, phase = firsts[0]
        if not shm.spin(phase):
            shm.sleep(phase, min(seconds, _SHORT_SHM_SECONDS if _watched or len(firsts) > 1 else _SHM_SECONDS))
    for shm in list(_on_shm):
        while (phase := shm.phases_ended + 1) in _on_shm.get(shm, ()) and shm.is_ready(phase):
            shm.is_awaited = seconds > 0
            _advance(*_take_from_shm(shm, phase))
    return bool(firsts)


def _take_from_shm(shm: ShmChannel, number: int) -> tuple[Call, Part]:
    call, part = _on_shm[shm].pop(number)
    if not _on_shm[shm]:
        del _on_shm[shm]
    return call, part


def ask_for_losses() -> None:
    global _losses
    if _losses is None:
        _losses = next(_tokens), link.ask("losses", len(link.lost) + len(link.broken))[1]
        wit.watch(_losses[1], _losses[0])


def _step_on_host(seconds: float) -> None:
    global _losses, _alarm
    if not _watched and _losses is None and _alarm is None:
        # Only mismatched parts are left, which never end.
        if seconds:
            wit.timer(round(seconds * 1e9)).wait()
        return
    try:
        tokens = ops.wait_watched(seconds > 0, round(seconds * 1e9) if seconds else None)
    except rdt.TimeoutError:
        return
    for token in tokens:
        if _losses is not None and token == _losses[0]:
            link.lost, broken = link.answer_of(_losses[1])
            link.broken.update(broken)
            _losses = None
            give_up_on_broken_groups()
        elif _alarm is not None and token == _alarm[0]:
            _alarm = None
        elif token in _watched:
            call, part, _ = _watched.pop(token)
            _advance(call, part)


def give_up_on_broken_groups() -> None:
    for call in reversed(list(unfinished)):
        if call.group is not None and call.is_collective and (cause := call.group.why_broken()):
            give_up(call, cause)


def give_up(call: Call, cause: str) -> None:
    """Fails it now. What its parts have asked for is taken back."""
    if call.is_done:
        return
    if call.group is not None and call in call.group.queue:
        call.group.queue.remove(call)
        call.error = DistBackendError(f"{call.text()} has failed: {cause}")
        if call.is_collective:
            call.group.failure = f"an earlier {call.error}"
        _finish(call)
    for token in [token for token, (its, _, _) in _watched.items() if its is call]:
        wit.unwatch(_watched.pop(token)[2])
    for shm, phases in list(_on_shm.items()):
        for number in [number for number, (its, _) in phases.items() if its is call]:
            _take_from_shm(shm, number)
    for part in list(call.running):
        _advance(call, part, TimeoutError(cause))
    _begin_queued()
