"""Leads each call to the driver, a constructor or a method, and gives the native module what it needs from Python."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable
from typing import Any

from . import _checks, _errors, _payload, _registry, _wit
from ._actors import Actor
from ._failure import BuildTimeError, to_host
from ._objects import Ref
from ._payload import Keywords, Unsendable
from ._plans import Group
from ._tensors import Tensor

# The tag that all SDKs put around a group's id and size.
_GROUP = 0x72647404

on_start: list[Callable[[], None]] = []
"""What an instance does before its first call, to leave the build behind."""


class Guest:
    tensor, ref, actor, handle = Tensor, Ref, Actor, sys.intern("_handle")
    error_of_host, error_of_argument = staticmethod(_errors.from_host), staticmethod(_checks.wrong_argument)

    def __init__(self) -> None:
        self.instance: object = None
        self.functions: dict[str, Callable[..., object]] = {}

    def take_apart(self, value: Any, whole: object) -> tuple[int | None, object]:
        if type(value) is Group:
            return _GROUP, value._take_apart()
        return _payload.take_apart(value, whole)

    def rebuild(self, tag: int, contents: Any) -> object:
        if tag == _GROUP:
            return Group._rebuild(contents)
        return _payload.rebuild(tag, contents)

    def error_outside_a_call(self) -> BaseException:
        return BuildTimeError("calls the host")

    def run(self, kind: str, name: str) -> _wit.Value | _wit.Error:
        keywords: dict[str, Any] = {}
        try:
            if kind != "method":
                self._begin(kind, name)
                return _wit.pack(None)
            # No variable here holds an argument or the result: a method that deletes an argument releases it, and an
            # exception that the method keeps, which keeps this frame, keeps neither.
            if name in self.functions:
                return _wit.pack(self.functions[name](self.instance, *_arguments(keywords), **keywords))
            return _wit.pack(getattr(self.instance, name)(*_arguments(keywords), **keywords))
        except Unsendable as error:
            failure = to_host(error.named("the returned value"), in_driver=False)
        except BaseException as error:
            if kind == "main" and isinstance(error, SystemExit) and error.code in (None, 0):
                return _wit.pack(None)
            failure = to_host(error, in_driver=kind == "main")
        # A failed call's frames are often in a cycle with its exception, and they hold tensors and refs.
        keywords.clear()
        gc.collect()
        return failure

    def _begin(self, kind: str, name: str) -> None:
        while on_start:
            on_start.pop(0)()
        if kind == "main":
            _registry.drivers[0]()
        elif kind == "construct":
            entry, keywords = _registry.classes[name], dict[str, Any]()
            self.instance = entry.cls(*_arguments(keywords), **keywords)
            self.functions = entry.functions
        else:
            raise _errors.InvalidError(f"this workload's SDK knows no call of kind {kind!r}")


def _arguments(keywords: dict[str, Any]) -> list[Any]:
    """Returns the call's positional arguments, and puts the others in `keywords`."""
    arguments = _wit.take_arguments()
    if arguments and type(arguments[-1]) is Keywords:
        names = arguments.pop()
        keywords.update(zip(names, arguments[-len(names) :], strict=True))
        del arguments[-len(names) :]
    return arguments


_wit.attach(Guest())
