"""Starting and calling actors, and running the calls that come to this one."""

from __future__ import annotations

import traceback
from collections.abc import Sequence
from typing import Any

from . import hooks, versions
from .calls import Error, Resource, fallible, own, plain, same, unanswered
from .codec import ARRAY, FALSE, TAG, TRUE, UNSIGNED, head, listed, octets, optional, text, u32, u64
from .objects import PARTS, Actor, Op, Packed, PutOptions, Ref, Value, finished
from .ops import copy_out_ended
from .payloads import FETCHED, Writer


def _setter(name: str, /, **parameter: Any) -> Any:
    return unanswered(f"actors.[method]{name}", self=own, **parameter)


class SpawnOptions(Resource, kind="actors.spawn-options"):
    __slots__ = ()
    new = staticmethod(plain("actors.[constructor]spawn-options", lambda it: SpawnOptions(it), uses_memory=False))
    worker = _setter("spawn-options.worker", worker=u32)
    node = _setter("spawn-options.node", node=u32)
    name = _setter("spawn-options.name", name=text)
    slots = _setter("spawn-options.slots", slots=u32)
    max_restarts = _setter("spawn-options.max-restarts", max_restarts=u32)
    max_task_retries = _setter("spawn-options.max-task-retries", max_task_retries=u32)
    max_concurrency = _setter("spawn-options.max-concurrency", max_concurrency=u32)


class WorkerOptions(Resource, kind="actors.worker-options"):
    __slots__ = ()
    new = staticmethod(plain("actors.[constructor]worker-options", lambda it: WorkerOptions(it)))
    slots = _setter("worker-options.slots", slots=u32)


class InvokeOptions(Resource, kind="actors.invoke-options"):
    __slots__ = ()
    new = staticmethod(plain("actors.[constructor]invoke-options", lambda it: InvokeOptions(it), uses_memory=False))
    returns = _setter("invoke-options.returns", returns=PutOptions.borrowed)
    max_retries = _setter("invoke-options.max-retries", max_retries=u32)


class Call(Resource, kind="actors.call"):
    __slots__ = ()


_refs, _options = listed(Ref.borrowed), optional(InvokeOptions.borrowed)
_GIVEN: dict[str, Any] = {"arguments": Packed.borrowed, "fetch": _refs}
_CALLEE: dict[str, Any] = {"actor": Actor.borrowed, "name": text}
start_workers = fallible("actors.start-workers", same, count=u32, options=optional(WorkerOptions.borrowed))
lookup = fallible("actors.lookup", Actor.if_any, uses_memory=False, name=text)
_spawn = fallible("actors.spawn", Actor, name=text, **_GIVEN, options=SpawnOptions.borrowed)
_restart = fallible("actors.restart", Actor, actor=Actor.borrowed, **_GIVEN)
_invoke = fallible("actors.invoke", Ref, **_CALLEE, **_GIVEN, options=_options)
_invoke_plain = fallible(
    "actors.invoke-plain", Ref, uses_memory=False, **_CALLEE, payload=octets, fetch=_refs, options=_options
)
_invoke_many = fallible("actors.invoke-many", Ref.each, **_CALLEE, **_GIVEN, num_returns=u32, options=_options)
_submit = fallible(
    "actors.submit", Ref.each, name=text, **_GIVEN, num_returns=u32, worker=optional(u32), options=_options
)


def _write(arguments: Sequence[Any], unfetched: list[int]) -> tuple[Value, list[Ref]]:
    """A call's arguments, and the refs among them that are to be fetched."""
    writer, fetch, ref = Writer(arguments), list[Ref](), hooks.sdk.ref
    writer.pieces.append(head(ARRAY, len(arguments)))
    for position, item in enumerate(arguments):
        if type(item) is ref and position not in unfetched:
            writer.pieces.append(head(TAG, FETCHED) + head(UNSIGNED, len(fetch)))
            fetch.append(item._handle)
        else:
            writer.write(item)
    return finished(writer), fetch


def _given(arguments: Sequence[object], unfetched: list[int]) -> tuple[Packed, list[Ref]]:
    value, fetch = _write(arguments, unfetched)
    return value.packed(), fetch


def spawn(name: str, options: SpawnOptions, arguments: Sequence[object], unfetched: list[int]) -> Any:
    return _spawn(name, *_given(arguments, unfetched), options)


def restart(actor: Actor, arguments: Sequence[object], unfetched: list[int]) -> Any:
    return _restart(actor, *_given(arguments, unfetched))


def invoke(
    actor: Actor, name: str, options: InvokeOptions | None, arguments: Sequence[object], unfetched: list[int]
) -> Any:
    value, fetch = _write(arguments, unfetched)
    if any(value.parts()[1:]):
        return _invoke(actor, name, value.packed(), fetch, options)
    return _invoke_plain(actor, name, value.payload(), fetch, options)


def invoke_many(
    actor: Actor,
    name: str,
    returns: int,
    options: InvokeOptions | None,
    arguments: Sequence[object],
    unfetched: list[int],
) -> Any:
    return _invoke_many(actor, name, *_given(arguments, unfetched), returns, options)


def submit(
    worker: int | None,
    name: str,
    returns: int,
    options: InvokeOptions | None,
    arguments: Sequence[object],
    unfetched: list[int],
) -> Any:
    return _submit(name, *_given(arguments, unfetched), returns, worker, options)


def _outcome(outcome: Packed | Error, _: str) -> bytes:
    return head(ARRAY, 2) + (FALSE if type(outcome) is Error else TRUE) + outcome.give_away()


defer = fallible("concurrency.defer", same, uses_memory=False)
next_event = fallible("concurrency.next-event", Op, uses_memory=False)
take_cancelled = plain("concurrency.take-cancelled", uses_memory=False)
num_returns = plain("concurrency.num-returns", uses_memory=False, call=optional(u64))
_accept = fallible("concurrency.accept", same, uses_memory=False)
_answer = fallible("concurrency.answer", call=u64, outcome=_outcome)
_open = plain("native.open", uses_memory=False, call=lambda call, _: call.give_away())
_return = unanswered("native.return", outcome=_outcome)
_return_parts = unanswered("native.return-parts", **PARTS)

# The arguments of the call that is beginning, and then the objects that were fetched for it.
_arguments: list[Value] = []


def _begin(opened: list[Any]) -> tuple[str, str]:
    kind, name, arguments, fetched = opened
    _arguments[:] = map(Value.of, [arguments, *fetched])
    opened.clear()
    copy_out_ended()
    return kind, name


def take_arguments() -> Any:
    arguments, *fetched = _arguments
    _arguments.clear()
    return arguments.unpack(fetched)


def run_call(answer: list[Any]) -> None:
    """Runs the call that the host has opened, up to its outcome."""
    is_ok, opened = answer
    try:
        outcome = hooks.sdk.run(*_begin(opened)) if is_ok else Error(opened)
    except BaseException:
        traceback.print_exc()
        outcome = Error.new("failed", "the call raised an exception, and describing it raised another")
    _arguments.clear()
    versions.check()
    if type(outcome) is Value:
        _return_parts(*outcome.parts(), outcome.small, outcome.has_foreign)
    else:
        _return(outcome)


def accept() -> tuple[int, str] | None:
    while accepted := _accept():
        is_ok, opened = _open(Call(accepted[1]))
        if is_ok:
            return accepted[0], _begin(opened)[1]
        _answer(accepted[0], Error(opened))
    return None


def answer(call: int, outcome: Value | Packed | Error) -> None:
    versions.check()
    if type(outcome) is Value:
        try:
            outcome = outcome.packed()
        except Exception as error:
            outcome = getattr(error, "_handle", None) or Error.new("failed", str(error))
    _answer(call, outcome)
