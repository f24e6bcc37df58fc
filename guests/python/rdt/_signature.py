"""What a caller must know of a method's parameters."""

from __future__ import annotations

import inspect
import re
import sys
import types
import typing
from collections.abc import Callable
from typing import Any

from ._objects import Ref
from ._payload import Keywords, Unsendable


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
        self.ref_names = {it.name for it in parameters if _is_ref(it.annotation, scope)}
        self.unfetched = [position for position, name in enumerate(self.positional) if name in self.ref_names]
        # With this many arguments and no keyword, there is nothing to bind.
        required = [it for it in parameters if it.default is it.empty and it.name not in (self.rest, self.extra)]
        plain = all(it.name in self.positional for it in required)
        self.fewest, self.most = len(required), len(self.positional) if plain else -1

    def bind(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[list[Any], list[int]]:
        """The items of a call's array of arguments, and the positions among them of refs that are not to be fetched."""
        items, names = self._named(arguments, keywords)
        declared = (name if name in self.binder.parameters else self.extra for name in names)
        return items, [position for position, name in enumerate(declared) if name in self.ref_names]

    def refusal(self, error: Unsendable, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> TypeError:
        name = self._named(arguments, keywords)[1][error.path[0]] if error.path else "an argument"
        return error.named(f"{self.title}: {name}", 1)

    def _named(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[list[Any], list[str]]:
        try:
            bound = self.binder.bind(*arguments, **keywords)
        except TypeError as error:
            raise TypeError(f"{self.title}: {error}") from None
        arguments, keywords = bound.args, bound.kwargs
        names = (self.positional + [self.rest or ""] * len(arguments))[: len(arguments)]
        tail = [*keywords.values(), Keywords(keywords)] if keywords else []
        return [*arguments, *tail], [*names, *keywords]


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
