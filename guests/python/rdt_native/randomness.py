"""Random numbers that differ by actor, and in the simulator follow from the seed.

A fork copies each generator. Those that the top-level code did not seed itself are seeded again in each actor.
"""

import _random
import importlib.util
import os
import random
import sys
import weakref
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from . import IS_SIMULATED

# What stands for the system's randomness in the simulator.
_stream = random.Random(0)
_shared: random.Random = vars(random)["_inst"]
_unseeded: weakref.WeakKeyDictionary[random.Random, None] = weakref.WeakKeyDictionary()
_state_of_shared: list[Any] = []
# By module: what seeds its generator again, unless the workload has.
_reseeders: dict[str, Callable[[], None]] = {}


def _fresh(size: int) -> int:
    return int.from_bytes(os.urandom(size))


def install() -> None:
    if IS_SIMULATED:
        os.urandom = vars(random)["_urandom"] = _stream.randbytes
    seed = random.Random.seed

    def noting_seed(generator: random.Random, a: Any = None, version: int = 2) -> None:
        if a is None:
            _unseeded[generator] = None
        else:
            _unseeded.pop(generator, None)
        seed(generator, _fresh(32) if a is None else a, version)

    random.Random.seed = noting_seed  # type: ignore[method-assign, assignment]
    random.seed = _shared.seed
    random.seed()
    # `random` seeds this one again in any fork.
    os.register_at_fork(before=lambda: _state_of_shared.__setitem__(slice(None), [_shared.getstate()]))
    sys.meta_path.insert(0, _AfterImport({"torch": _follow_torch, "numpy.random": _follow_numpy}))


def reseed(seed: bytes) -> None:
    _random.Random.seed(_stream, int.from_bytes(seed))
    _shared.setstate(_state_of_shared[0])
    for generator in list(_unseeded):
        generator.seed()
    for reseeder in list(_reseeders.values()):
        reseeder()


def _follow_torch(torch: ModuleType) -> None:
    first = _fresh(7)
    torch.default_generator.manual_seed(first)

    def reseeder() -> None:
        if torch.initial_seed() == first:
            torch.default_generator.manual_seed(_fresh(7))

    _reseeders["torch"] = reseeder


def _follow_numpy(module: ModuleType) -> None:
    seed_shared = module.seed

    def seed(seed: Any = None) -> None:
        _reseeders.pop("numpy", None)
        if seed is None:
            _reseeders["numpy"] = module.seed
        seed_shared(list(os.urandom(16)) if seed is None else seed)

    seed.__doc__ = seed_shared.__doc__
    vars(module)["seed"] = seed
    seed()


class _AfterImport:
    """Calls a function with each of some modules, once that has been imported."""

    def __init__(self, functions: dict[str, Callable[[ModuleType], None]]) -> None:
        self.functions = functions

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        function = self.functions.pop(name, None)
        if function is None:
            return None
        spec = importlib.util.find_spec(name)
        self.functions[name] = function
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def exec_module(module: ModuleType) -> None:
            execute(module)
            function(module)

        spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec
