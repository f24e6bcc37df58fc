"""A call's arguments: one CBOR array, in which an item may stand for an object in the `fetch` list."""

from __future__ import annotations

import inspect
import re
import sys
import types
import typing
from collections.abc import Callable
from typing import Any

from . import _format, _wit
from ._format import ARRAY, TAG, UNSIGNED
from ._objects import Ref
from ._read import read, read_head, unpack
from ._write import Sides, Unsendable, head, refusal, write_record, writer_for

_FETCHED, _KEYWORDS = head(TAG, _format.FETCHED), head(TAG, _format.KEYWORDS)
_TAG_OF_FOUR_BYTES = _FETCHED[0]


class Signature:
    """The caller's side of a method or a constructor."""

    def __init__(self, title: str, function: Callable[..., object] | None, takes_self: bool) -> None:
        parameters = _parameters(function) if function else []
        if takes_self and parameters and parameters[0].kind is not inspect.Parameter.VAR_POSITIONAL:
            del parameters[0]
        self.title = title
        self.binder = inspect.Signature(parameters)
        self.positional = [it.name for it in parameters if it.kind in (it.POSITIONAL_ONLY, it.POSITIONAL_OR_KEYWORD)]
        self.rest = next((it.name for it in parameters if it.kind is it.VAR_POSITIONAL), None)
        self.extra = next((it.name for it in parameters if it.kind is it.VAR_KEYWORD), None)
        scope = getattr(inspect.unwrap(function), "__globals__", {}) if function else {}
        self.unfetched = {it.name for it in parameters if _is_ref(it.annotation, scope)}
        # With this many arguments and no keyword, there is nothing to bind.
        required = [it for it in parameters if it.default is it.empty and it.name not in (self.rest, self.extra)]
        plain = all(it.name in self.positional for it in required)
        self.fewest, self.most = len(required), len(self.positional) if plain else -1

    def pack(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[_wit.Value, list[_wit.Ref]]:
        """The `arguments` and the `fetch` list of a call."""
        names = self.positional
        if keywords or not self.fewest <= len(arguments) <= self.most:
            arguments, names, keywords = self._bind(arguments, keywords)
        out = [head(ARRAY, len(arguments) + 1 if keywords else len(arguments))]
        sides: Sides = ([], [], [])
        fetch: list[_wit.Ref] = []
        index = 0
        for argument in arguments:
            if type(argument) is Ref and self._parameter(names[index]) not in self.unfetched:
                out.append(_FETCHED + head(UNSIGNED, len(fetch)))
                fetch.append(argument._handle)
            else:
                try:
                    writer_for(type(argument), write_record)(argument, out, sides)
                except (Unsendable, RecursionError) as error:
                    raise refusal(error, f"{self.title}: {names[index]}") from None
            index += 1  # noqa: SIM113, since `enumerate` is slower
        if keywords:
            out.append(_KEYWORDS)
            writer_for(list, write_record)(list(keywords), out, sides)
        return _wit.Value.pack(b"".join(out), sides[0], sides[1], sides[2]), fetch

    def _bind(
        self, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> tuple[tuple[Any, ...], list[str], dict[str, Any]]:
        """All the values, a name for each, and those at their end that only a keyword can give."""
        try:
            bound = self.binder.bind(*arguments, **keywords)
        except TypeError as error:
            raise TypeError(f"{self.title}: {error}") from None
        arguments, keywords = bound.args, bound.kwargs
        names = (self.positional + [self.rest or ""] * len(arguments))[: len(arguments)]
        return (*arguments, *keywords.values()), [*names, *keywords], keywords

    def _parameter(self, name: str) -> str | None:
        return name if self.extra is None or name in self.binder.parameters else self.extra


def read_arguments(call: _wit.Call, arguments: list[Any], keywords: dict[str, Any]) -> list[Any]:
    """The callee's side. Adds a call's arguments to those given, and drops the call, which keeps them all alive."""
    value = call.arguments()
    data = value.payload()
    count, at = read_head(data, 0)
    sides: dict[int, list[Any]] = {}
    fetched = None
    while count:
        count -= 1
        if data[at] == _TAG_OF_FOUR_BYTES and data.startswith(_FETCHED, at):
            fetched = fetched or call.fetched()
            index, at = read_head(data, at + len(_FETCHED))
            arguments.append(unpack(fetched[index]))
        elif data[at] == _TAG_OF_FOUR_BYTES and data.startswith(_KEYWORDS, at):
            names, at = read(data, at + len(_KEYWORDS), value, sides)
            keywords.update(zip(names, arguments[-len(names) :], strict=True))
            del arguments[-len(names) :]
        else:
            argument, at = read(data, at, value, sides)
            arguments.append(argument)
    call.finalizer = None
    return arguments


def _parameters(function: Callable[..., object]) -> list[inspect.Parameter]:
    options: dict[str, Any] = {}
    if sys.version_info >= (3, 14):
        import annotationlib

        # A name that exists only for type checkers must not be an error.
        options["annotation_format"] = annotationlib.Format.FORWARDREF
    return list(inspect.signature(function, **options).parameters.values())


def _is_ref(annotation: Any, scope: dict[str, Any]) -> bool:
    """Whether an annotation is `Ref`, or a union with it, however it is spelled."""
    if isinstance(annotation, typing.ForwardRef):
        annotation = annotation.__forward_arg__
    if isinstance(annotation, str):
        try:
            annotation = eval(annotation, scope)
        except Exception:
            return re.search(r"(^|\|\s*|Optional\[)(\w+\.)*Ref\b", annotation) is not None
        return _is_ref(annotation, scope)
    origin = typing.get_origin(annotation)
    if origin in (typing.Union, types.UnionType):
        return any(_is_ref(member, scope) for member in typing.get_args(annotation))
    if origin is typing.Annotated:
        return _is_ref(typing.get_args(annotation)[0], scope)
    named = origin or annotation
    return _is_ref(named.__value__, scope) if type(named).__name__ == "TypeAliasType" else named is Ref
