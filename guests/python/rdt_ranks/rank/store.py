"""torch's stores, whose keys the driver keeps."""

from __future__ import annotations

import operator
import re
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, SupportsIndex

import torch.distributed as dist

from . import link, progress, threads, waiting
from .calls import Call, Request

_MOST_KEYS_SHOWN = 4
_TORCHS_PREFIX = re.compile("^default_pg/([^/]+//)*")
# C++ keeps no reference to a store's Python half.
_stores: list[Store] = []


def request(part: Request, timeout: float, is_own_timeout: bool = False) -> Any:
    """Gives the driver's answer."""
    link.require_open()
    threads.note_caller()
    call = Call(None, [part], [])
    with progress.lock:
        progress.submit(call)
    if not waiting.wait(call, timeout, is_own_timeout):
        with progress.lock:
            if not is_own_timeout:
                link.tell("give_up", None, f"rank {link.rank} has timed out in {call.text()}")
            progress.give_up(call, f"wait timeout after {timeout * 1000:.0f}ms")
    if call.error is not None:
        raise dist.DistStoreError(str(call.error))
    return part.answer


def _bytes(value: object) -> bytes:
    if not isinstance(value, (str, bytes, bytearray)):
        raise TypeError(f"a store's keys and values must be str or bytes, not {type(value).__name__}")
    return value.encode() if isinstance(value, str) else bytes(value)


def _key(key: object) -> str:
    """The driver trusts its type. Bytes are the same key as the text that they encode."""
    return _bytes(key).decode()


def _keys(keys: Sequence[str]) -> list[str]:
    if isinstance(keys, (str, bytes)) or not isinstance(keys, Sequence):
        raise TypeError(f"a store needs a list of keys here, not {type(keys).__name__}")
    return [_key(key) for key in keys]


class Store(dist.Store):  # type: ignore[misc]
    """Those with one `name` share their keys."""

    def __init__(self, name: str, timeout: timedelta) -> None:
        super().__init__()
        self.name, self.first_timeout = name, timeout
        self.set_timeout(timeout)
        _stores.append(self)

    def _ask(self, kind: str, *arguments: object) -> Any:
        """For one that needs no other rank."""
        return request(Request(kind, arguments, f"store.{kind}()", self.name), dist.default_pg_timeout.total_seconds())

    def _await(self, kind: str, keys: Sequence[str], timeout: timedelta | None, *arguments: object) -> Any:
        shown = ", ".join(repr(_TORCHS_PREFIX.sub("", key)) for key in keys[:_MOST_KEYS_SHOWN])
        shown += ", ..." * (len(keys) > _MOST_KEYS_SHOWN)
        part = Request(kind, arguments, f"store.{kind}({shown})", self.name)
        timeout = self.timeout if timeout is None else timeout
        # As for torch's own, no time means no limit.
        return request(part, (timeout or timedelta(days=3650)).total_seconds(), timeout != self.first_timeout)

    def get(self, key: str) -> bytes:
        return self.multi_get([key])[0]

    def multi_get(self, keys: Sequence[str]) -> list[bytes]:
        keys = _keys(keys)
        return list(self._await("get", keys, None, keys))

    def wait(self, keys: Sequence[str], timeout: timedelta | None = None) -> None:
        keys = _keys(keys)
        self._await("wait", keys, timeout, keys)

    def set(self, key: str, value: str | bytes) -> None:
        self.multi_set([key], [value])

    def multi_set(self, keys: Sequence[str], values: Sequence[str | bytes]) -> None:
        keys = _keys(keys)
        if len(keys) != len(values):
            raise ValueError(f"a store needs one key for each value, and was given {len(keys)} for {len(values)}")
        self._ask("set", keys, [_bytes(value) for value in values])

    def append(self, key: str, value: str | bytes) -> None:
        self._ask("append", _key(key), _bytes(value))

    def add(self, key: str, amount: int) -> int:
        if not isinstance(amount, SupportsIndex):
            raise TypeError(f"a store can add only an int, not {type(amount).__name__}")
        return int(self._ask("add", _key(key), operator.index(amount)))

    def compare_set(self, key: str, expected: str | bytes, desired: str | bytes) -> bytes:
        return bytes(self._ask("compare_set", _key(key), _bytes(expected), _bytes(desired)))

    def check(self, keys: Sequence[str]) -> bool:
        return bool(self._ask("check", _keys(keys)))

    def delete_key(self, key: str) -> bool:
        return bool(self._ask("delete_key", _key(key)))

    def num_keys(self) -> int:
        return int(self._ask("num_keys"))

    def list_keys(self) -> list[str]:
        return list(self._ask("list_keys"))

    def queue_push(self, key: str, value: str | bytes) -> None:
        self._ask("queue_push", _key(key), _bytes(value))

    def queue_pop(self, key: str, block: bool = True) -> bytes:
        key = _key(key)
        value = self._await("queue_pop", [key], None, key, bool(block))
        if value is None:
            raise dist.QueueEmptyError(f"the queue {key!r} is empty")
        return bytes(value)

    def queue_len(self, key: str) -> int:
        return int(self._ask("queue_len", _key(key)))

    def has_extended_api(self) -> bool:
        return True

    def clone(self) -> Store:
        return Store(self.name, self.timeout)

    # A `PrefixStore` looks for these by their names in C++.
    deleteKey, getNumKeys = delete_key, num_keys
