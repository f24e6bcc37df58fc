"""The ranks' requests that wait for another rank."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass


@dataclass(eq=False)
class OpenRequest:
    rank: int
    number: int
    """Among its rank's requests."""
    call: int
    """The host's number for it."""
    kind: str
    peers: Callable[[], Collection[int]] = tuple
    """Gives the ranks that it waits for. Requests that wait for the same many ranks share one function."""
    needs_all: bool = True
    """Otherwise any one of them could end it."""
    group: int | None = None
    """Of a send or a receive."""
    on_end: Callable[[], object] | None = None


class Requests:
    def __init__(self, reply: Callable[[list[int], object], None]) -> None:
        self.reply = reply
        self.open: dict[tuple[int, int], OpenRequest] = {}

    def add(self, request: OpenRequest) -> None:
        self.open[request.rank, request.number] = request

    def is_open(self, request: OpenRequest) -> bool:
        return (request.rank, request.number) in self.open

    def answer(self, request: OpenRequest, value: object = None) -> None:
        self._end([request], (True, value))

    def answer_all(self, requests: Sequence[OpenRequest], value: object) -> None:
        self._end(requests, (True, value))

    def fail(self, request: OpenRequest, cause: str) -> None:
        self._end([request], (False, cause))

    def _end(self, requests: Sequence[OpenRequest], outcome: tuple[bool, object]) -> None:
        calls = []
        for request in requests:
            if self.open.pop((request.rank, request.number), None) is not None:
                calls.append(request.call)
                if request.on_end is not None:
                    request.on_end()
        if calls:
            self.reply(calls, outcome)
