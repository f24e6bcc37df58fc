"""Finding ranks that can never go on, from what each has said of itself.

A rank's status may be out of date. But the first of a set of ranks to go on needs one of its parts to end, and so
needs a rank outside the set to act. If every part of each needs a rank that is in the set or has gone, none ever will.
A timeout also ends a part, and so breaks its group, whose calls then count as about to fail.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from ..reports import Dependency, Status
from .forming import Membership
from .requests import Requests

CollectiveId = tuple[int, int]
"""A group, and a number among its collectives."""
_ConditionId = CollectiveId | tuple[Callable[[], Collection[int]], bool]


@dataclass
class Ranks:
    count: int
    waiting: dict[int, Status] = field(default_factory=dict)
    exited: dict[int, Status] = field(default_factory=dict)
    lost: dict[int, str] = field(default_factory=dict)
    """With the cause."""
    broken: dict[int, str] = field(default_factory=dict)
    """The groups in which a member has given a call up, with the cause."""
    gone: set[int] = field(default_factory=set)
    """Those that have exited or been lost."""

    def status(self, rank: int) -> Status | None:
        return self.exited.get(rank) or self.waiting.get(rank)


@dataclass(eq=False)
class Condition:
    """What the parts of one collective, or the requests with the same peers, are waiting for."""

    peers: Collection[int]
    needs_all: bool
    """Otherwise any one of the peers could meet it."""
    fixed_verdict: bool | None = None
    """Whether it is stuck, if that does not depend on the peers."""
    waiters: list[int] = field(default_factory=list)
    stopped_peers: int = 0
    """How many of the peers have gone, or are not known to go on."""

    def is_stuck(self) -> bool:
        if self.fixed_verdict is not None:
            return self.fixed_verdict
        return self.stopped_peers > 0 if self.needs_all else self.stopped_peers == len(self.peers)


class WaitGraph:
    """It takes time in proportion to the waits and their distinct peers."""

    def __init__(self, ranks: Ranks, groups: dict[int, Membership], requests: Requests) -> None:
        self.ranks, self.groups, self.requests = ranks, groups, requests
        self.parts: defaultdict[CollectiveId, dict[int, Dependency]] = defaultdict(dict)
        for rank, status in ranks.waiting.items():
            for need in status.needs:
                if need.group is not None:
                    self.parts[need.group, need.number][rank] = need
        self.mismatched = {collective for collective, parts in self.parts.items() if _differ(parts.values())}
        self._conditions: dict[_ConditionId, Condition] = {}
        self.stuck = self._find_stuck()

    def _find_stuck(self) -> set[int]:
        """Begins with all that wait. Each that could go on is taken out, which may free those that wait for it."""
        stuck = set(self.ranks.waiting)
        free: list[int] = []
        for rank, status in self.ranks.waiting.items():
            for need in status.needs:
                if need.group is None and (rank, need.number) not in self.requests.open:
                    free.append(rank)
                else:
                    self.condition(rank, need).waiters.append(rank)
        conditions_on: defaultdict[int, list[Condition]] = defaultdict(list)
        for condition in self._conditions.values():
            for peer in condition.peers:
                if peer in self.ranks.gone:
                    condition.stopped_peers += 1
                elif peer in stuck:
                    condition.stopped_peers += 1
                    conditions_on[peer].append(condition)
            if not condition.is_stuck():
                free += condition.waiters
        while free:
            rank = free.pop()
            stuck.discard(rank)
            for condition in conditions_on.pop(rank, ()):
                was_stuck = condition.is_stuck()
                condition.stopped_peers -= 1
                if was_stuck and not condition.is_stuck():
                    free += condition.waiters
        return stuck

    def condition(self, rank: int, need: Dependency) -> Condition:
        if need.group is not None:
            collective = need.group, need.number
            if collective not in self._conditions:
                self._conditions[collective] = self._of_collective(collective)
            return self._conditions[collective]
        request = self.requests.open[rank, need.number]
        key = request.peers, request.needs_all
        if key not in self._conditions:
            self._conditions[key] = Condition(request.peers(), request.needs_all)
        return self._conditions[key]

    def _of_collective(self, collective: CollectiveId) -> Condition:
        """Its peers are the members that are not known to have begun it."""
        group, number = collective
        members = self.groups[group].members
        statuses = {member: self.ranks.status(member) for member in members}
        missing = [rank for rank, it in statuses.items() if not it or it.begun.get(group, 0) <= number]
        condition = Condition(missing, True)
        if collective in self.mismatched:
            condition.fixed_verdict = True
        elif group in self.ranks.broken or not self.ranks.lost.keys().isdisjoint(members):
            # It is about to fail.
            condition.fixed_verdict = False
        return condition

    def kind(self, rank: int, need: Dependency) -> str:
        return "collective" if need.group is not None else self.requests.open[rank, need.number].kind

    def has_finding(self) -> bool:
        return bool(self.stuck or self.mismatched)

    def is_whole(self) -> bool:
        """Whether no rank still runs, so that there is no more to learn."""
        return len(self.stuck | self.ranks.gone) == self.ranks.count


def _differ(parts: Collection[Dependency]) -> bool:
    return len({need.signature for need in parts}) > 1 or any(need.mismatch for need in parts)
