"""Prepares the process that ranks are forked from. None of the user's code runs in it, since none may run before the
rank's variables are set."""

import ast
import importlib
import importlib.util
import os
import sys
import warnings
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from rdt import Error, _dispatch
from rdt._failure import encodable
from rdt_build.imports import imports_in
from rdt_native import IS_SIMULATED, actors, calls, hooks, objects, script

from .driver.job import Job

_OLDEST_TORCH = 2, 8


class _Guest(_dispatch.Guest):
    def __init__(self, entry: str, is_module: bool, per_node: int) -> None:
        super().__init__()
        self.entry, self.is_module, self.per_node = entry, is_module, per_node

    def run(self, kind: str, name: str) -> Any:
        from .rank import program

        try:
            if kind == "main":
                Job(self.per_node).run()
            elif kind == "method":
                program.run(self.entry, self.is_module, *actors.take_arguments())
        except Error as error:
            # The host's own handle keeps the rank that the error came from.
            return error._handle or calls.Error.new(error.kind, encodable(error.message))
        return objects.pack(None)


def load(entry: str, settings: str) -> str | None:
    """Gives what is wrong, if anything is. `settings` has the ranks on each node, and what the entry is."""
    count, kind = settings.split()
    is_module = kind == "module"
    if int(count) > 1:
        os.environ.setdefault("OMP_NUM_THREADS", "1")
    if IS_SIMULATED:
        # A script that looks for a GPU then takes its path for the CPU.
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    script.prepare()
    problem = (_find_module(entry) if is_module else None) or _import_torch()
    if problem is not None:
        return problem
    from .rank import patches, program, remote_memory, shm_channel  # noqa: F401

    patches.install()
    if not IS_SIMULATED:
        shm_channel.reserve(int(count))
        remote_memory.find_whether_allowed()
    elif not is_module:
        _import_parts_of_torch(Path(entry))
    script.look_in(Path.cwd() if is_module else Path(entry).resolve().parent)
    hooks.sdk = _Guest(entry, is_module, int(count))
    return None


def _find_module(entry: str) -> str | None:
    """Only its first name, since a look into a package would run the package's code."""
    name = entry.partition(".")[0]
    if PathFinder.find_spec(name, [str(Path.cwd())]) or (name != "__main__" and importlib.util.find_spec(name)):
        return None
    return (
        f"-m {entry}: there is no module named {name} in the current folder or among those of {sys.executable}; "
        "check the name, or choose another interpreter with --python PATH"
    )


def _import_torch() -> str | None:
    advice = "install it there, or choose another interpreter with --python PATH"
    try:
        import torch
    except Exception as error:
        return f"--nproc needs torch, which {sys.executable} cannot import ({error}); {advice}"
    if not torch.distributed.is_available() or torch.__version__ < _OLDEST_TORCH:
        wanted = f"torch {'.'.join(map(str, _OLDEST_TORCH))} or later, with torch.distributed"
        return f"--nproc needs {wanted}, and {sys.executable} has {torch.__version__}; {advice}"
    return None


def _import_parts_of_torch(entry: Path) -> None:
    """Each rank of each explored run would otherwise take seconds for them. An error is left for the ranks to meet."""
    # The first optimiser imports the first of these.
    names = ["torch._dynamo"]
    with suppress(OSError, SyntaxError, ValueError):
        names += [found.module for found in imports_in(ast.parse(entry.read_bytes()), "")]
    for name in names:
        if name.startswith("torch.") and not name.startswith("torch.testing"):
            with suppress(Exception), warnings.catch_warnings(action="ignore"):
                importlib.import_module(name)
