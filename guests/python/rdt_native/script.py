"""Runs a workload's top-level code, once for all the actors of a node."""

import ast
import importlib
import io
import os
import sys
import traceback
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path

from . import IS_SIMULATED, clocks, randomness, wit

sys.modules["rdt._wit"] = wit

from rdt import _dispatch, _failure, _registry, _sites  # noqa: E402, F401
from rdt_build.frozen import keep_complaints  # noqa: E402
from rdt_build.imports import imports_in  # noqa: E402


def load(entry: Path) -> str | None:
    """Gives what is wrong with it, if anything is."""
    # As under torchrun and Ray, since each actor would otherwise start a thread for every core.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    prepare()
    look_in(entry.parent)
    try:
        _run(entry)
        _import_deferred_modules(entry.parent)
        _registry.seal()
        _import_for_actors()
    except SystemExit as leaving:
        if leaving.code not in (None, 0):
            said = "\n".join(getattr(leaving, "__notes__", ()))
            return said or f"{entry.name} called sys.exit({leaving.code!r}) at the top level"
        # It has shown its help.
        _registry.drivers[:] = [lambda: None]
    except BaseException as error:
        return _explain(error, entry)
    if not _registry.drivers:
        return f"{entry.name} has no driver; mark the function to run with @rdt.main, or start ranks with --nproc N"
    if "torch" in sys.modules and sys.modules["torch"].cuda.is_initialized():
        return (
            f"the top-level code of {entry.name} has used CUDA, which then cannot work in the actors that are forked "
            "from it; move that into the @rdt.main function, or into an actor"
        )
    return None


def prepare() -> None:
    # Without it, `torch.cuda.is_available()` starts the driver, which does not survive a fork.
    os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
    for stream in sys.stdout, sys.stderr:
        assert isinstance(stream, io.TextIOWrapper)
        stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)
    keep_complaints()
    randomness.install()
    clocks.install()


def look_in(folder: Path) -> None:
    """For the workload's own modules."""
    sys.path.insert(0, str(folder))
    _sites.folder = f"{folder}/"


def _run(entry: Path) -> None:
    # Under its own name if it can have that, so that other modules can import it without running it again.
    is_taken = entry.stem in sys.modules or entry.stem in sys.stdlib_module_names
    name = entry.stem if entry.stem.isidentifier() and not is_taken else "__workload__"
    loader = SourceFileLoader(name, str(entry))
    spec = spec_from_loader(name, loader)
    assert spec is not None
    sys.modules[name] = module = module_from_spec(spec)
    # As Python does with a script, this keeps no bytecode.
    exec(loader.source_to_code(entry.read_bytes(), str(entry)), vars(module))


def _import_deferred_modules(folder: Path) -> None:
    """Every actor must have every actor class, even one whose module is imported inside a function."""
    done: set[str] = set()
    while waiting := sorted(_own_modules().keys() - done):
        for name in waiting:
            done.add(name)
            module = sys.modules[name]
            for found in imports_in(ast.parse(Path(module.__file__ or "").read_bytes()), module.__package__ or ""):
                if found.deferred and not found.optional:
                    for wanted in found.module, *(f"{found.module}.{member}" for member in found.names):
                        if _uses_rdt(folder.joinpath(*wanted.split("."))):
                            importlib.import_module(wanted)


def _import_for_actors() -> None:
    """What each of them would otherwise import for itself."""
    if "numpy" in sys.modules:
        importlib.import_module("rdt_native.numpy_arrays")
    if "torch" in sys.modules:
        importlib.import_module("rdt_native.sharing")
        if IS_SIMULATED:
            # The first optimiser does, which would take two seconds of every explored run.
            importlib.import_module("torch._dynamo")


def _own_modules() -> dict[str, str]:
    files = {
        name: vars(module).get("__file__") for name, module in list(sys.modules.items()) if type(module) is type(os)
    }
    return {name: file for name, file in files.items() if file and file.endswith(".py") and _sites.shown(file) != file}


def _uses_rdt(module: Path) -> bool:
    files = [file for file in (module.with_name(f"{module.name}.py"), module / "__init__.py") if file.is_file()]
    return any(
        it.module.partition(".")[0] == "rdt" for file in files for it in imports_in(ast.parse(file.read_bytes()), "")
    )


def _explain(error: BaseException, entry: Path) -> str:
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__) if _sites.shown(frame.filename) != frame.filename
    ]
    place = f"{_sites.shown(frames[-1].filename)}:{frames[-1].lineno}" if frames else entry.name
    if isinstance(error, _failure.BuildTimeError):
        return f"{place}: {error}"
    if isinstance(error, ModuleNotFoundError) and error.name:
        return (
            f"{place}: {sys.executable} has no module named {error.name!r}; install its package there, or choose "
            "another interpreter with --python PATH"
        )
    if isinstance(error, SyntaxError) and error.filename:
        place = f"{_sites.shown(error.filename)}:{error.lineno}"
    return f"{place}: {type(error).__name__} at the top level\n{_failure.format_traceback(error)}"
