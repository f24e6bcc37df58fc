"""The workload's one export, which leads each call to the driver, a constructor or a method."""

from __future__ import annotations

import gc
from collections.abc import Callable
from typing import Any

from . import _registry, _wit
from ._errors import InvalidError
from ._failure import to_host
from ._signature import read_arguments
from ._toolchain import failure
from ._write import pack

_RESULT = "the returned value"

on_start: list[Callable[[], None]] = []
"""What an instance does before its first call, to leave the build behind."""


class Guest:
    def __init__(self) -> None:
        self.instance: object = None
        self.functions: dict[str, Callable[..., object]] = {}

    def run(self, call: _wit.Call) -> _wit.Value:
        kind, name = call.kind(), call.name()
        try:
            keywords: dict[str, Any] = {}
            if kind != "method":
                self._begin(call, kind, name)
                return pack(None, "")
            # No variable here holds an argument or the result: a method that deletes an argument releases it, and an
            # exception that the method keeps, which keeps this frame, keeps neither.
            if name in self.functions:
                return pack(self.functions[name](*read_arguments(call, [self.instance], keywords), **keywords), _RESULT)
            return pack(getattr(self.instance, name)(*read_arguments(call, [], keywords), **keywords), _RESULT)
        except BaseException as error:
            if kind == "main" and isinstance(error, SystemExit) and error.code in (None, 0):
                return pack(None, "")
            handle = to_host(error, in_driver=kind == "main")
        # A failed call's frames are often in a cycle with its exception, and they hold tensors and refs.
        keywords.clear()
        gc.collect()
        raise failure(handle)

    def _begin(self, call: _wit.Call, kind: str, name: str) -> None:
        while on_start:
            on_start.pop(0)()
        if kind == "main":
            _registry.drivers[0]()
        elif kind == "construct":
            entry, keywords = _registry.classes[name], dict[str, Any]()
            self.instance = entry.cls(*read_arguments(call, [], keywords), **keywords)
            self.functions = entry.functions
        else:
            raise InvalidError(f"this workload's SDK knows no call of kind {kind!r}")
