"""Starting actors and calling them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, NoReturn, ParamSpec, Protocol, TypeVar, overload

from . import _context, _registry, _wit
from ._calls import DEFAULTS, Choices, WithReturns
from ._checks import at_least_one, repeats, timeout_nanoseconds, wrong_type
from ._errors import InvalidError
from ._handle import unwrap
from ._objects import Ref
from ._ops import Op, T
from ._payload import Unsendable
from ._signature import Signature

P = ParamSpec("P")
C = TypeVar("C")
F = TypeVar("F", bound=Callable[..., object])
R = TypeVar("R", covariant=True)

# As in Ray.
_ASYNC_CONCURRENCY = 1000


class Method(Generic[P, R]):
    """A method of one actor."""

    __slots__ = ("_actor", "_choices", "_name", "_options", "_signature")

    def __init__(self, actor: _wit.Actor, name: str, signature: Signature, choices: Choices) -> None:
        self._actor, self._name, self._signature, self._choices = actor, name, signature, choices
        self._options = choices.for_host()

    def remote(self, /, *args: P.args, **kwargs: P.kwargs) -> Ref[R]:
        """Queues a call, and returns a ref to what it will return.

        An argument that is a ref is fetched before the call starts, unless its parameter is annotated as `rdt.Ref`.
        """
        signature = self._signature
        try:
            if not kwargs and signature.fewest <= len(args) <= signature.most:
                return Ref(_wit.invoke(self._actor, self._name, self._options, args, signature.unfetched))
            return Ref(_wit.invoke(self._actor, self._name, self._options, *signature.bind(args, kwargs)))
        except Unsendable as error:
            raise signature.refusal(error, args, kwargs) from None

    @overload
    def options(
        self, *, copy: bool | None = None, transport: str | None = None, max_task_retries: int | None = None
    ) -> Method[P, R]: ...
    @overload
    def options(
        self,
        *,
        num_returns: int,
        copy: bool | None = None,
        transport: str | None = None,
        max_task_retries: int | None = None,
    ) -> WithReturns[P]: ...
    def options(
        self,
        *,
        num_returns: int | None = None,
        copy: bool | None = None,
        transport: str | None = None,
        max_task_retries: int | None = None,
    ) -> object:
        """The same method, with other choices than `@rdt.method` gave it."""
        choices = self._choices.overridden(copy, transport, num_returns, max_task_retries, "max_task_retries")
        return _method(self._actor, self._name, self._signature, choices)

    if not TYPE_CHECKING:

        def __call__(self, /, *args: object, **kwargs: object) -> NoReturn:
            raise TypeError(f"{self._signature.title} runs in its actor; call it as .{self._name}.remote(...)")


class _MethodWithReturns(Method[..., Any]):
    __slots__ = ()

    def remote(self, /, *args: Any, **kwargs: Any) -> Any:
        signature, count = self._signature, self._choices.num_returns
        try:
            handles = _wit.invoke_many(self._actor, self._name, count, self._options, *signature.bind(args, kwargs))
        except Unsendable as error:
            raise signature.refusal(error, args, kwargs) from None
        return [Ref(handle) for handle in handles]


def _method(actor: _wit.Actor, name: str, signature: Signature, choices: Choices) -> Method[..., Any]:
    return (Method if choices.num_returns == 1 else _MethodWithReturns)(actor, name, signature, choices)


class Actor(Generic[T]):
    """An actor's address. Any actor can hold it and pass it on. Dropping it does not end the actor.

    Its attributes are the public methods of the actor's class, and nothing else. Handles to one actor are equal.
    """

    def __init__(self, handle: _wit.Actor) -> None:
        self._handle = handle
        self._ready: _wit.Op | None = None

    def __getattr__(self, name: str) -> Method[..., Any]:
        if name.startswith("_"):
            raise AttributeError(f"an actor's handle has only public methods, and {name!r} is none")
        entry = _registry.classes[self._handle.class_name()]
        if name not in entry.signatures:
            known = ", ".join(entry.signatures) or "none"
            raise AttributeError(f"{entry.cls.__name__} has no method {name!r}; it has {known}")
        choices = getattr(getattr(entry.cls, name), "_rdt_choices", DEFAULTS)
        found = _method(self._handle, name, entry.signatures[name], choices)
        setattr(self, name, found)
        return found

    def __copy__(self) -> Actor[T]:
        return Actor(self._handle.duplicate())

    def __deepcopy__(self, memo: object) -> Actor[T]:
        return self.__copy__()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Actor) and self._handle.id() == other._handle.id()

    def __hash__(self) -> int:
        return hash(self._handle.id())

    def __reduce__(self) -> NoReturn:
        raise TypeError("an rdt.Actor cannot be pickled; pass it as an argument, or in an object")

    def __repr__(self) -> str:
        return f"Actor({self._handle.class_name()}, {self._handle.name()!r})"

    def _constructed(self) -> _wit.Op:
        if self._ready is None:
            self._ready = self._handle.ready()
        return self._ready


class Spawner(Generic[P, R]):
    """An actor class, with choices for its next actors."""

    def __init__(self, cls: type, options: _wit.SpawnOptions) -> None:
        self._cls, self._options = cls, options

    def remote(self, /, *args: P.args, **kwargs: P.kwargs) -> Actor[R]:
        """Starts an actor, and returns at once. If its constructor fails, so does every call to it."""
        entry = _registry.classes.get(self._cls.__name__)
        if entry is None or entry.cls is not self._cls:
            raise TypeError(f"{self._cls.__name__} needs an @rdt.actor of its own; its base class's does not count")
        try:
            return Actor(_wit.spawn(self._cls.__name__, self._options, *entry.constructor.bind(args, kwargs)))
        except Unsendable as error:
            raise entry.constructor.refusal(error, args, kwargs) from None


if TYPE_CHECKING:

    class ActorClass(type, Generic[P, R]):
        """What `@rdt.actor` makes of a class, for type checkers. At run time it is the class itself."""

        def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
            """An ordinary instance, in this actor."""

        def remote(self, *args: P.args, **kwargs: P.kwargs) -> Actor[R]:
            """Starts an actor, and returns at once. If its constructor fails, so does every call to it."""

        def options(
            self,
            *,
            worker: int | None = None,
            node: int | None = None,
            name: str | None = None,
            slots: int | None = None,
            max_restarts: int | None = None,
            max_task_retries: int | None = None,
            max_concurrency: int | None = None,
        ) -> Spawner[P, R]:
            """Chooses the worker and a name for `rdt.get_actor`, or overrides the choices of `@rdt.actor`.

            With `node`, `worker` counts among that node's workers. A node with no worker is an `InvalidError`.
            """


def _remote(cls: type, /, *args: Any, **kwargs: Any) -> Actor[Any]:
    return _options(cls).remote(*args, **kwargs)


def _options(
    cls: type,
    /,
    *,
    worker: int | None = None,
    node: int | None = None,
    name: str | None = None,
    slots: int | None = None,
    max_restarts: int | None = None,
    max_task_retries: int | None = None,
    max_concurrency: int | None = None,
) -> Spawner[..., Any]:
    given = _spec(cls, slots, max_restarts, max_task_retries, max_concurrency)
    places = {"worker": worker, "node": node, "name": name}
    options = _wit.SpawnOptions.new()
    for setting, value in {**cls._rdt_spec, **given, **places}.items():  # type: ignore[attr-defined]
        if value is not None:
            getattr(options, setting)(value)
    return Spawner(cls, options)


_options.__qualname__ = "options"


def _spec(
    cls: type, slots: int | None, max_restarts: int | None, max_task_retries: int | None, max_concurrency: int | None
) -> dict[str, int]:
    """Those that were given, by the names of the host's settings."""
    spec = {} if slots is None else {"slots": slots}
    for name, count in ("max_restarts", max_restarts), ("max_task_retries", max_task_retries):
        if count is not None:
            spec[name] = repeats(count, name)
    if max_concurrency is not None:
        spec["max_concurrency"] = at_least_one(max_concurrency, "max_concurrency")
        if max_concurrency > 1 and not _registry.has_async_method(cls):
            raise TypeError(
                f"max_concurrency needs an `async def` method, and {cls.__name__} has none; there are no threads"
            )
    return spec


class _Marker(Protocol):
    def __call__(self, cls: Callable[P, C], /) -> ActorClass[P, C]: ...


@overload
def actor(cls: Callable[P, C], /) -> ActorClass[P, C]: ...
@overload
def actor(
    *,
    slots: int | None = None,
    max_restarts: int | None = None,
    max_task_retries: int | None = None,
    max_concurrency: int | None = None,
) -> _Marker: ...
def actor(
    cls: object = None,
    /,
    *,
    slots: int | None = None,
    max_restarts: int | None = None,
    max_task_retries: int | None = None,
    max_concurrency: int | None = None,
) -> object:
    """Makes a class an actor class, by giving it `remote` and `options`.

    Each actor holds `slots` of its worker's slots for life. After a trap or the loss of its worker it is constructed
    again, up to `max_restarts` times, and each call that this cut short runs again, up to `max_task_retries` times.
    All three default to 0, and -1 is no limit. If the class has an `async def` method, up to `max_concurrency` calls
    overlap while they await. The default is 1000.
    """

    def mark(cls: object) -> type:
        if not isinstance(cls, type):
            raise TypeError(f"@rdt.actor takes a class, not a {type(cls).__name__}; for a function, use @rdt.task")
        for name, function in ("remote", _remote), ("options", _options):
            if hasattr(cls, name) and getattr(getattr(cls, name), "__func__", None) is not function:
                raise TypeError(f"{cls.__name__}.{name} is needed to start actors; give yours another name")
            setattr(cls, name, classmethod(function))
        defaults = {"max_concurrency": _ASYNC_CONCURRENCY} if _registry.has_async_method(cls) else {}
        cls._rdt_spec = defaults | _spec(cls, slots, max_restarts, max_task_retries, max_concurrency)  # type: ignore[attr-defined]
        _registry.add_class(cls)
        return cls

    return mark if cls is None else mark(cls)


def method(
    *, copy: bool = False, transport: str | None = None, num_returns: int = 1, max_task_retries: int | None = None
) -> Callable[[F], F]:
    """Gives a method its choices. A caller's `options` override them.

    `copy` and `transport` are those of `rdt.put`, for the value that it returns. With `num_returns`, it returns that
    many values, and its caller gets a ref to each. `max_task_retries` overrides the actor's.
    """
    choices = DEFAULTS.overridden(copy, transport, num_returns, max_task_retries, "max_task_retries")

    def mark(function: F) -> F:
        vars(getattr(function, "__func__", function))["_rdt_choices"] = choices
        return function

    return mark


@dataclass(frozen=True, kw_only=True, slots=True)
class ActorInfo:
    """What `rdt.describe` says of an actor."""

    id: int
    """Equal for all handles to one actor, and never used for another in the run. `rdt.restart` makes another."""
    name: str
    """The name given in `options`, or else one made from the class."""
    class_name: str
    worker: int


def describe(actor: Actor[object]) -> ActorInfo:
    """An actor's id, name, class and worker."""
    handle: _wit.Actor = unwrap(actor, Actor, "actor")
    return ActorInfo(id=handle.id(), name=handle.name(), class_name=handle.class_name(), worker=handle.worker())


def ready(actors: Actor[object] | Iterable[Actor[object]], *, timeout: float | None = None) -> None:
    """Waits for the constructors of these actors, and raises the first error among them."""
    if not isinstance(actors, (Actor, Iterable)):
        raise wrong_type("what rdt.ready is given", "an actor or a list of them", actors)
    ops = [unwrap(each, Actor, "each actor").ready() for each in ([actors] if isinstance(actors, Actor) else actors)]
    _wit.wait(ops, len(ops), timeout_nanoseconds(timeout))
    for op in ops:
        op.status()


def get_actor(name: str) -> Actor[Any]:
    """The living actor that was started with this name. As in Ray, it is a `ValueError` if there is none."""
    found = _wit.lookup(name)
    if found is None:
        raise ValueError(f"no living actor is named {name!r}")
    return Actor(found)


def this_actor() -> Actor[Any] | None:
    """A handle to this actor, to give to others. The driver and tasks have none."""
    handle = _wit.this_actor()
    return None if handle is None else Actor(handle)


def kill(actor: Actor[object]) -> Op[None]:
    """Ends an actor wherever it is. Its calls fail with `KilledError`, and so do later fetches of its tensors.

    The op ends when its guest has stopped and its device work has drained, which is also when its slots are free.
    """
    return Op(unwrap(actor, Actor, "actor").kill())


class ActorExit(BaseException):
    """Leaves the call, so that `finally` blocks run before the actor ends."""


def exit_actor() -> NoReturn:
    """Ends this actor, once the caller's `finally` blocks have run. Its unfinished calls fail with `KilledError`."""
    if _wit.this_actor() is None:
        raise InvalidError("only an actor can exit, and this is the driver or a task")
    if _context.on_exit is not None:
        _context.on_exit()
    raise ActorExit


def restart(actor: Actor[C], /, *args: object, **kwargs: object) -> Actor[C]:
    """Kills an actor if it lives, and starts another from these arguments, with its class, name, worker and slots.

    A lost worker is started again. Old handles and refs go on failing.
    """
    handle: _wit.Actor = unwrap(actor, Actor, "actor")
    constructor = _registry.classes[handle.class_name()].constructor
    try:
        return Actor(_wit.restart(handle, *constructor.bind(args, kwargs)))
    except Unsendable as error:
        raise constructor.refusal(error, args, kwargs) from None
