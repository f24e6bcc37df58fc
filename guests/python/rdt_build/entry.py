"""Runs the workload's top-level code inside Wasm, and leaves in memory all that a run needs."""

from __future__ import annotations

import ast
import gc
import io
import json
import linecache
import sys
import traceback
from importlib.util import module_from_spec
from pathlib import Path

from rdt import _dispatch, _failure, _registry

from . import frozen
from .archive import Archive, Source
from .imports import imports_in, why_missing
from .stage import describe_syntax_error

# componentize-py mounts the standard library, and then each folder of its `--python-path` by number.
STANDARD, SDK, APP, PACKAGES = Path("/python"), Path("/0"), Path("/1"), Path("/2")
# Large, and of no use in Wasm.
LEFT_OUT = (
    *("_pydatetime", "_pydecimal", "_pyio", "_pyrepl", "ctypes", "curses", "ensurepip", "idlelib"),
    *("multiprocessing", "pydoc_data", "tkinter", "turtle", "turtledemo", "venv"),
)


class Problem(Exception):
    """A mistake in the user's source."""


class Build:
    def __init__(self, entry: str, folder: str) -> None:
        self.entry, self.folder = entry, Path(folder)
        self.warnings: list[str] = []
        self.archive = Archive()
        self.archive.add(STANDARD, f"{STANDARD}/", LEFT_OUT)
        self.archive.add(APP, "", ["rdt"])
        if PACKAGES.is_dir():
            self.archive.add(PACKAGES, "site-packages/", ["rdt"])
        self.archive.install()

    def run(self) -> None:
        generators, printed = frozen.Generators(), io.StringIO()
        with frozen.arguments_unknown(self.entry), frozen.printing_to(printed.write):
            self.load_entry()
            self.load_deferred_imports()
            _registry.seal()
        if not _registry.drivers:
            raise Problem(f"{self.folder / self.entry} has no driver; mark the function to run with @rdt.main")
        if printed.tell():
            self.warnings.append(f"top-level code runs only in the build, where it printed:\n{printed.getvalue()}")
        if generators.were_drawn_from():
            self.warnings.append("top-level code drew random numbers in the build, so every run has the same ones")
        frozen.keep_complaints()
        generators.end_build()
        _dispatch.on_start += generators.begin_run, frozen.learn_arguments

    def load_entry(self) -> None:
        """Under its own name if it can have that, so that other modules can import it without running it again."""
        path = APP / self.entry
        source = self.archive.sources.get(path.stem)
        if source is None or source.path != str(path):
            source = self.archive.sources["__workload__"] = Source("__workload__", path, self.entry)
        spec = source.spec()
        assert spec is not None
        sys.modules[source.name] = module = module_from_spec(spec)
        source.exec_module(module)

    def load_deferred_imports(self) -> None:
        """Otherwise each actor would compile them for itself, and a wrong one would fail only when its line ran."""
        done: set[str] = set()
        while waiting := [it for it in self.own_sources() if it.name in sys.modules and it.name not in done]:
            for source in waiting:
                done.add(source.name)
                package = sys.modules[source.name].__package__ or ""
                for found in imports_in(ast.parse(source.get_source(None)), package):
                    if found.deferred and not found.optional:
                        # Compiled as the user's line, so that a failure has its place in the traceback.
                        statement = f"__import__({found.module!r}, fromlist={found.names!r})"
                        exec(compile("\n" * (found.line - 1) + statement, source.filename, "exec"), {})

    def own_sources(self) -> list[Source]:
        return [source for source in self.archive.sources.values() if source.path.startswith(f"{APP}/")]

    def explain(self, error: BaseException) -> str:
        own = {source.filename for source in self.own_sources()}
        if isinstance(error, Problem):
            return str(error)
        if isinstance(error, SyntaxError) and error.filename in own:
            return describe_syntax_error(error, str(self.folder / error.filename))
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in own]
        if frames and isinstance(error, _failure.BuildTimeError):
            frames = [frame for frame in frames if frame.name == "<module>"] or frames
        place = f"{self.folder / frames[-1].filename}:{frames[-1].lineno}" if frames else self.folder / self.entry
        if isinstance(error, _failure.BuildTimeError):
            return f"{place}: {error}"
        if isinstance(error, ModuleNotFoundError) and error.name:
            return f"{place}: {why_missing(error.name, error.name in sys.stdlib_module_names)}"
        advice = "top-level code runs when the workload is built"
        if isinstance(error, OSError):
            advice += ", and has no files; give the run --input NAME=PATH, and use rdt.Input.open in a function"
        return f"{place}: {type(error).__name__} at the top level\n{_failure.format_traceback(error)}\n{advice}"


def rehearse_failure() -> None:
    """Loads what a traceback imports late, which each failed call would otherwise compile."""
    try:
        json.loads.missing("é")  # type: ignore[attr-defined]
    except AttributeError as error:
        "".join(traceback.format_exception(error))
    __import__("unicodedata")
    linecache.clearcache()


def main() -> None:
    sys.dont_write_bytecode = True
    build, problem = Build(**json.loads((SDK / "plan.json").read_bytes())), None
    try:
        build.run()
    except BaseException as error:
        problem = build.explain(error)
    (SDK / "report.json").write_text(json.dumps({"problem": problem, "warnings": build.warnings}))
    if problem:
        raise Problem(problem)
    rehearse_failure()


main()
# A collection that visited these objects would copy the snapshot's pages into each instance.
gc.collect()
gc.freeze()
