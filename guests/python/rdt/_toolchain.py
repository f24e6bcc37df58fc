# mypy: disable-error-code="import-not-found"
"""All that depends on how the pinned componentize-py works inside.

Its runtime takes `Ok`, `Err` and `weakref.finalize` by name once the workload has been imported, and builds each result
and handle from them. The stock ones cost more than the host call that they wrap, and the generated bindings raise `Err`
from a frame that refers to it: a cycle, which would keep every caller's tensors until the next collection.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NoReturn

from ._errors import from_host

if TYPE_CHECKING:
    from . import _wit

try:
    import componentize_py_runtime as runtime
    import componentize_py_types as results
except ImportError:
    raise ImportError("rdt works only inside a workload; run this script with `rdt-host run SCRIPT`") from None

_drop_resource = runtime.drop_resource
_stock_finalize = weakref.finalize


class Refusal:
    """Looks like a success to the bindings, until they take its value."""

    __slots__ = ("handle",)

    def __init__(self, handle: _wit.Error) -> None:
        self.handle = handle

    @property
    def value(self) -> NoReturn:
        raise from_host(self.handle)


class Err(Exception):
    """What the export raises to fail its call. When the runtime asks for one, it gets a `Refusal`."""

    value: _wit.Error

    def __new__(cls, handle: _wit.Error) -> Any:
        return Refusal(handle)


def failure(handle: _wit.Error) -> Err:
    error = Exception.__new__(Err)
    error.value = handle
    return error


class Finalizer:
    """Drops a host's handle. Only that handle's Python object refers to it, so the two end together."""

    __slots__ = ("destructor", "number")

    def __init__(self, owner: object, drop: object, destructor: int, number: int) -> None:
        self.destructor = destructor
        self.number = number

    def __del__(self) -> None:
        if self.destructor:
            _drop_resource(self.destructor, self.number)

    def detach(self) -> tuple[None, Callable[[int, int], None], tuple[int, int], None]:
        destructor, self.destructor = self.destructor, 0
        return None, _drop_resource, (destructor, self.number), None


# Of the classes written in C, this one has the `value` that the bindings read.
results.Ok = StopIteration
results.Err = Err


@contextmanager
def host_replaced(stand_in: Callable[..., NoReturn]) -> Iterator[None]:
    """Leads calls elsewhere during the build, when there is no host and a call would crash the toolchain."""
    real, runtime.call_import = runtime.call_import, stand_in
    try:
        yield
    finally:
        runtime.call_import = real


def offer_finalizer() -> None:
    """The last step of a build."""
    for name, module in sys.modules.items():
        if name.startswith("wit_world.imports."):
            vars(module)["weakref"] = SimpleNamespace(finalize=Finalizer)
    vars(weakref)["finalize"] = Finalizer


def withdraw_finalizer() -> None:
    """The first step of a run. By then the runtime has taken it, and `weakref` is the workload's again."""
    vars(weakref)["finalize"] = _stock_finalize
