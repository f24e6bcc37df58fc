"""The keys of the ranks' stores."""

from collections import defaultdict, deque

from .requests import OpenRequest, Requests


class Keys:
    """Each public method answers the request of that name, with the meaning that `torch.distributed.Store` gives it."""

    def __init__(self, requests: Requests) -> None:
        self.requests = requests
        self.values: dict[str, bytes] = {}
        self.queues: defaultdict[str, deque[bytes]] = defaultdict(deque)
        # By a key that they lack: requests, each with all its keys and with those that it has yet to see.
        self.waiting: defaultdict[str, list[tuple[OpenRequest, list[str], list[str]]]] = defaultdict(list)
        self.popping: defaultdict[str, deque[OpenRequest]] = defaultdict(deque)

    def _has(self, key: str) -> bool:
        return key in self.values or bool(self.queues.get(key))

    def _look(self, request: OpenRequest, keys: list[str], unseen: list[str]) -> None:
        # A queue ends a `wait`, but has no value for a `get`.
        has = self.values.__contains__ if request.kind == "get" else self._has
        while unseen and has(unseen[-1]):
            unseen.pop()
        unseen = unseen or [key for key in keys if not has(key)]
        if unseen:
            self.waiting[unseen[-1]].append((request, keys, unseen))
        else:
            self.requests.answer(request, [self.values[key] for key in keys] if request.kind == "get" else None)

    def _wake(self, key: str) -> None:
        for waiter in self.waiting.pop(key, ()):
            if self.requests.is_open(waiter[0]):
                self._look(*waiter)

    def _put(self, key: str, value: bytes) -> None:
        self.values[key] = value
        self._wake(key)

    def get(self, request: OpenRequest, keys: list[str]) -> None:
        self._look(request, keys, list(keys))

    wait = get

    def set(self, request: OpenRequest, keys: list[str], values: list[bytes]) -> None:
        for key, value in zip(keys, values, strict=True):
            self._put(key, value)
        self.requests.answer(request)

    def append(self, request: OpenRequest, key: str, value: bytes) -> None:
        self.set(request, [key], [self.values.get(key, b"") + value])

    def add(self, request: OpenRequest, key: str, amount: int) -> None:
        try:
            total = int(self.values.get(key, b"0")) + amount
        except ValueError:
            return self.requests.fail(request, f"the value of {key!r} is no integer, so nothing can be added to it")
        if not -(1 << 63) <= total < 1 << 63:
            return self.requests.fail(request, f"the value of {key!r} would not fit 64 bits")
        self._put(key, b"%d" % total)
        self.requests.answer(request, total)

    def compare_set(self, request: OpenRequest, key: str, expected: bytes, desired: bytes) -> None:
        if self.values.get(key, b"") == expected:
            self._put(key, desired)
        self.requests.answer(request, self.values.get(key, expected))

    def check(self, request: OpenRequest, keys: list[str]) -> None:
        self.requests.answer(request, all(map(self._has, keys)))

    def delete_key(self, request: OpenRequest, key: str) -> None:
        self.requests.answer(request, self.values.pop(key, None) is not None)

    def clear(self, request: OpenRequest) -> None:
        self.values.clear()
        self.queues.clear()
        self.requests.answer(request)

    def list_keys(self, request: OpenRequest) -> None:
        self.requests.answer(request, list(self.values))

    def num_keys(self, request: OpenRequest) -> None:
        self.requests.answer(request, len(self.values))

    def queue_push(self, request: OpenRequest, key: str, value: bytes) -> None:
        self.requests.answer(request)
        while self.popping.get(key):
            if self.requests.is_open(popper := self.popping[key].popleft()):
                return self.requests.answer(popper, value)
        self.queues[key].append(value)
        self._wake(key)

    def queue_pop(self, request: OpenRequest, key: str, blocks: bool) -> None:
        if self.queues.get(key):
            self.requests.answer(request, self.queues[key].popleft())
        elif blocks:
            self.popping[key].append(request)
        else:
            self.requests.answer(request)

    def queue_len(self, request: OpenRequest, key: str) -> None:
        self.requests.answer(request, len(self.queues.get(key, ())))
