"""Starting actors and calling them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, NoReturn, ParamSpec, TypeVar, cast

from . import _registry, _wit
from ._checks import patience, wrong_type
from ._handle import unwrap
from ._objects import Ref, put_options
from ._ops import Op, T
from ._payload import Unsendable
from ._signature import Signature

P = ParamSpec("P")
C = TypeVar("C")
F = TypeVar("F", bound=Callable[..., object])
R = TypeVar("R", covariant=True)


class Method(Generic[P, R]):
    """A method of one actor."""

    __slots__ = ("_actor", "_copy", "_name", "_options", "_signature", "_transport")

    def __init__(self, actor: _wit.Actor, name: str, signature: Signature, copy: bool, transport: str | None) -> None:
        self._actor, self._name, self._signature = actor, name, signature
        self._copy, self._transport = copy, transport
        self._options = None
        if copy or transport is not None:
            self._options = _wit.InvokeOptions.new()
            self._options.returns(put_options(copy, transport))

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

    def options(self, *, copy: bool | None = None, transport: str | None = None) -> Method[P, R]:
        """The same method, with the choices of `rdt.put` for the value that it returns."""
        copy = self._copy if copy is None else copy
        return Method(self._actor, self._name, self._signature, copy, transport or self._transport)

    if not TYPE_CHECKING:

        def __call__(self, /, *args: object, **kwargs: object) -> NoReturn:
            raise TypeError(f"{self._signature.title} runs in its actor; call it as .{self._name}.remote(...)")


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
        copy, transport = getattr(getattr(entry.cls, name), "_rdt_returns", (False, None))
        found: Method[..., Any] = Method(self._handle, name, entry.signatures[name], copy, transport)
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
            self, *, worker: int | None = None, node: int | None = None, name: str | None = None, slots: int = 0
        ) -> Spawner[P, R]:
            """Chooses the worker, a name for `rdt.get_actor`, and how many of the worker's slots to hold for life.

            With `node`, `worker` counts among that node's workers. A node with no worker is an `InvalidError`.
            """


def _remote(cls: type, /, *args: Any, **kwargs: Any) -> Actor[Any]:
    return _options(cls).remote(*args, **kwargs)


def _options(
    cls: type, /, *, worker: int | None = None, node: int | None = None, name: str | None = None, slots: int = 0
) -> Spawner[..., Any]:
    options = _wit.SpawnOptions.new()
    if worker is not None:
        options.worker(worker)
    if node is not None:
        options.node(node)
    if name is not None:
        options.name(name)
    if slots:
        options.slots(slots)
    return Spawner(cls, options)


_options.__qualname__ = "options"


def actor(cls: Callable[P, C]) -> ActorClass[P, C]:
    """Makes a class an actor class, by giving it `remote` and `options`."""
    if not isinstance(cls, type):
        raise TypeError(f"@rdt.actor takes a class, not a {type(cls).__name__}; make it a method of one")
    for name, function in ("remote", _remote), ("options", _options):
        if hasattr(cls, name) and getattr(getattr(cls, name), "__func__", None) is not function:
            raise TypeError(f"{cls.__name__}.{name} is needed to start actors; give yours another name")
        setattr(cls, name, classmethod(function))
    _registry.add_class(cls)
    return cast("ActorClass[P, C]", cls)


def method(*, copy: bool = False, transport: str | None = None) -> Callable[[F], F]:
    """Gives a method the choices of `rdt.put` for the value that it returns. A caller's `options` override them."""

    def mark(function: F) -> F:
        vars(getattr(function, "__func__", function))["_rdt_returns"] = copy, transport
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
    _wit.wait(ops, len(ops), patience(timeout))
    for op in ops:
        op.status()


def get_actor(name: str) -> Actor[Any]:
    """The living actor that was started with this name. As in Ray, it is a `ValueError` if there is none."""
    found = _wit.lookup(name)
    if found is None:
        raise ValueError(f"no living actor is named {name!r}")
    return Actor(found)


def this_actor() -> Actor[Any] | None:
    """A handle to this actor, to give to others. The driver has none."""
    handle = _wit.this_actor()
    return None if handle is None else Actor(handle)


def kill(actor: Actor[object]) -> Op[None]:
    """Ends an actor wherever it is. Its calls fail with `KilledError`, and so do later fetches of its tensors.

    The op ends when its guest has stopped and its device work has drained, which is also when its slots are free.
    """
    return Op(unwrap(actor, Actor, "actor").kill())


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
