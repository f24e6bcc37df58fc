"""The async calls that the script has yet to wait for."""

from __future__ import annotations

from collections import deque

from rdt_native import IS_SIMULATED

from .. import host
from . import holds, link, progress, watching
from .calls import Call, Group

_MOST_UNWAITED = 1000

# Each async call of the script's own that it has not waited for, or only its text, by its serial.
# A collective has its group too.
_unwaited: dict[int, tuple[Call | str, Group | None]] = {}
_holds: dict[Call, list[holds.Hold]] = {}
# Those of them whose works the script has dropped. A finalizer may add to it at any moment.
_abandoned: deque[Call] = deque()


def add(call: Call) -> None:
    held = _holds[call] = []
    for part in call.parts:
        for tensor, is_written in holds.uses(part) if IS_SIMULATED else ():
            for hold in holds.conflicts(tensor, is_written):
                if hold.call is call and not call.is_collective:
                    hold.report(is_written, f"{part.text()}, in the same batch")
        held += holds.add(call, part)
    if call.site.is_direct and call.parts and len(_unwaited) < _MOST_UNWAITED:
        _unwaited[call.serial] = call, call.group if call.is_collective else None
    if IS_SIMULATED:
        watching.adjust()


def release(call: Call) -> None:
    """The script has seen that it has ended."""
    with progress.lock:
        _unwaited.pop(call.serial, None)
        held = _holds.pop(call, None)
        if held is not None:
            for hold in held if call.error is None else ():
                hold.check()
            holds.remove(held)
            if IS_SIMULATED:
                watching.adjust()


def abandon(call: Call) -> None:
    """The script has dropped its work. The simulator keeps the script's own calls, to find a use of their tensors."""
    if call in _holds and not (IS_SIMULATED and call.site.is_direct):
        _abandoned.append(call)


def mark_waited(call: Call) -> None:
    """The script has waited for it, though not to its end."""
    _unwaited.pop(call.serial, None)


def release_abandoned() -> None:
    """Looks at two for each new call, so that the tensors of calls that nobody waits for are not kept for ever."""
    for _ in range(min(2, len(_abandoned))):
        call = _abandoned.popleft()
        if not call.is_done:
            _abandoned.append(call)
        elif call in _holds:
            holds.remove(_holds.pop(call))
            if call.serial in _unwaited:
                _unwaited[call.serial] = call.text(), _unwaited[call.serial][1]


def has_any() -> bool:
    return bool(_holds or _unwaited)


def check_all_waited() -> None:
    """At the rank's exit. Live, one that had to end before a later wait did has done no harm."""
    headline = f"rank {link.rank} never waits for the work of an async call"
    with progress.lock:
        unwaited = dict(_unwaited)
    texts = {serial: call if isinstance(call, str) else call.text() for serial, (call, _) in unwaited.items()}
    for serial, (_, group) in unwaited.items():
        if IS_SIMULATED or group is None or serial > group.ended_before:
            link.end_job("finding", "unwaited", headline, [texts[serial], "call wait() on what it returns"])
    if texts:
        host.warn("unwaited", f"{headline}: {texts[min(texts)]}")
