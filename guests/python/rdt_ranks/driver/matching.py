"""Matching sends with receives. A send brings its bytes, or a ref to them, and its receive is given that."""

from collections import OrderedDict, deque
from dataclasses import dataclass

from ..reports import Finding
from .requests import OpenRequest, Requests


@dataclass
class Side:
    request: OpenRequest
    peer: int | None
    """A receive from any rank has none."""
    tag: int
    elements: str
    """Their dtype and number."""
    text: str
    data: object = None


class Inbox:
    """The unmatched sides that could meet at one receiver. Each queue is under its sender."""

    def __init__(self) -> None:
        # Unlike a dict, it finds its first key at once, however many before that have been deleted.
        self.sends: OrderedDict[int | None, deque[Side]] = OrderedDict()
        self.receives: dict[int | None, deque[Side]] = {}


class Matcher:
    def __init__(self, requests: Requests) -> None:
        self.requests = requests
        # By group, receiver and tag. Under NCCL's rules, all tags share an inbox.
        self.inboxes: dict[tuple[int, int, int | None], Inbox] = {}

    def send(self, group: int, send: Side, heeds_tag: bool) -> None:
        assert send.peer is not None
        key, sender = (group, send.peer, send.tag if heeds_tag else None), send.request.rank
        inbox = self.inboxes.setdefault(key, Inbox())
        firsts = [side for source in (sender, None) if (side := self._first(inbox.receives, source))]
        if not firsts:
            inbox.sends.setdefault(sender, deque()).append(send)
            return
        receive = min(firsts, key=lambda side: side.request.number)
        self._match(send, receive)
        self._first(inbox.receives, receive.peer)
        self._drop_if_empty(key)

    def receive(self, group: int, receive: Side, heeds_tag: bool) -> None:
        key = group, receive.request.rank, receive.tag if heeds_tag else None
        inbox = self.inboxes.setdefault(key, Inbox())
        send = None if receive.peer is None else self._first(inbox.sends, receive.peer)
        while send is None and receive.peer is None and inbox.sends:
            send = self._first(inbox.sends, next(iter(inbox.sends)))
        if send is None:
            inbox.receives.setdefault(receive.peer, deque()).append(receive)
            return
        self._match(send, receive)
        self._first(inbox.sends, send.request.rank)
        self._drop_if_empty(key)

    def _first(self, queues: dict[int | None, deque[Side]], sender: int | None) -> Side | None:
        """Drops those at the head of the queue that have ended."""
        queue = queues.get(sender)
        while queue and not self.requests.is_open(queue[0].request):
            queue.popleft()
        if queue:
            return queue[0]
        queues.pop(sender, None)
        return None

    def _drop_if_empty(self, key: tuple[int, int, int | None]) -> None:
        if not self.inboxes[key].sends and not self.inboxes[key].receives:
            del self.inboxes[key]

    def _match(self, send: Side, receive: Side) -> None:
        if send.tag != receive.tag:
            raise _mismatch("a send meets a receive with another tag, since NCCL matches by order alone", send, receive)
        if send.elements != receive.elements:
            raise _mismatch("a send and its receive differ in dtype or size", send, receive)
        self.requests.answer(send.request)
        self.requests.answer(receive.request, (send.request.rank, send.data))
        send.data = None


def _mismatch(headline: str, *sides: Side) -> Finding:
    lines = [f"rank {side.request.rank}: {side.text}" for side in sides]
    return Finding("mismatch", headline, lines, [side.request.rank for side in sides])
