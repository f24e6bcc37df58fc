"""Forming groups, from each member's `init_process_group` or `new_group`."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..formatting import grouped
from ..reports import Finding
from .requests import OpenRequest


@dataclass
class Joiner:
    request: OpenRequest
    place: int
    """Its rank in the group."""
    size: int
    members: list[int] | None
    """Their ranks in the job. `init_process_group` does not know them."""
    is_gloo: bool
    text: str


class Forming:
    def __init__(self, world_size: int) -> None:
        self.world_size = world_size
        # Those whose requests are open, by their places.
        self.joiners: dict[int, Joiner] = {}

    def add(self, joiner: Joiner) -> None:
        first = next(iter(self.joiners.values()), joiner)
        if joiner.members != first.members:
            advice = "every rank must call it for every group, in one order, even for a group that it is not in"
            raise self._mismatch(f"ranks differ in a call of new_group; {advice}", joiner)
        if joiner.size != first.size:
            raise self._mismatch("ranks give init_process_group different world sizes", joiner)
        if joiner.is_gloo != first.is_gloo:
            raise self._mismatch("some members of a group name gloo, and others do not", joiner)
        if joiner.place in self.joiners:
            raise self._mismatch("two processes give init_process_group the same rank", joiner)
        self.joiners[joiner.place] = joiner
        joiner.request.on_end = lambda: self.joiners.pop(joiner.place)
        joiner.request.peers, joiner.request.needs_all = self.absent, len(self._candidates()) == joiner.size

    def _candidates(self) -> Sequence[int]:
        return next(iter(self.joiners.values())).members or range(self.world_size)

    def absent(self) -> set[int]:
        """The ranks that could still come. There must be a joiner."""
        return set(self._candidates()).difference(self.ranks())

    def _mismatch(self, headline: str, last: Joiner) -> Finding:
        texts = {joiner.request.rank: joiner.text for joiner in [*self.joiners.values(), last]}
        return Finding("mismatch", headline, grouped(texts), sorted(texts))

    def ranks(self) -> list[int]:
        """Of those that have come, in the order of their places."""
        return [self.joiners[place].request.rank for place in sorted(self.joiners)]


@dataclass(eq=False)
class Membership:
    label: str
    members: list[int]

    def all_members(self) -> list[int]:
        """The peers of each receive from any rank."""
        return self.members
