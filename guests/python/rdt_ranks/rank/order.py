"""Which earlier calls a new one must follow."""

from rdt_native import IS_SIMULATED

from . import holds
from .calls import Call, Group

_last_collective: Call | None = None


def place(call: Call, group: Group) -> None:
    """Sets `call.after`."""
    global _last_collective
    after = [hold.call for hold in _conflicts(call, group) if not hold.call.is_done] if holds.is_any_held() else []
    if group.follows_nccl:
        earlier = [next(reversed(group.unfinished))] if group.unfinished else []
        if call.is_collective:
            if _last_collective is not None and not _last_collective.is_done:
                earlier.append(_last_collective)
            _last_collective = call
        call.is_held_by_order = bool(earlier)
        after += earlier
    call.after = after


def _conflicts(call: Call, group: Group) -> list[holds.Hold]:
    """On NCCL, a group's calls run in turn, so one may use what an earlier one writes. All else is a race."""
    found: list[holds.Hold] = []
    for part in call.parts:
        for tensor, is_written in holds.uses(part):
            for hold in holds.conflicts(tensor, is_written):
                if IS_SIMULATED and (group.is_gloo or hold.call.group is not group):
                    hold.report(is_written, call.site.after(part.text()))
                found.append(hold)
    return found


def ends_after_earlier(call: Call, group: Group) -> bool:
    """Whether the group's earlier collectives would have ended with this call on the backend that the script named."""
    return call.is_collective and (not group.is_gloo or call.parts[0].name == "barrier")
