"""What this rank tells the driver of its calls, so that a hang can be found and explained."""

from __future__ import annotations

from ..reports import Dependency, Status
from . import progress, sites
from .calls import Call, Group

groups: list[Group] = []
"""All that this rank has been in."""


def _status(text: str, needs: list[Dependency]) -> Status:
    begun = {group.number: group.collectives_begun for group in groups}
    lines = {group.number: {number: site.places() for number, site in group.lines} for group in groups if group.lines}
    is_held = any(call.is_held_by_order and call.after for call in progress.unfinished)
    return Status(text, needs, begun, lines, is_held)


def while_waiting(awaited: Call) -> Status | None:
    """There is none while some part could end with no help from another rank."""
    blocker = _blocker_of(awaited)
    needs = [part.need(call) for call in {blocker: None, **progress.unfinished} for part in call.running]
    if not needs or None in needs:
        return None
    known = list(filter(None, needs))
    here = sites.here()
    lines = [f"waiting for {known[0].text}"]
    queued = (call for call in progress.unfinished if blocker in call.after)
    if behind := next(queued, None) if blocker is awaited else awaited:
        lines.append(f"queued behind it: {behind.text()}")
    if here.lines != awaited.site.lines:
        lines.append(f"the wait is at {here.places()}")
    text = "\n    ".join(lines)
    return _status(text, known)


def _blocker_of(call: Call) -> Call:
    """The call that has begun and holds this one up."""
    while not call.running and call.group is not None:
        head = call.group.queue[0]
        call = next(earlier for earlier in head.after if not earlier.is_done)
    return call


def at_exit(place: str, last: tuple[str, sites.Site] | None) -> Status:
    text = f"exited at {place}" if place else "exited"
    return _status(text if last is None else f"{text}, after {last[1].after(last[0])}", [])
