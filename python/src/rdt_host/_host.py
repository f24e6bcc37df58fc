"""The commands, as methods."""

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from . import _binary
from ._failures import Recordings
from ._outcome import Outcome, read

StrPath = str | os.PathLike[str]
JOB_FLAGS = {"--nodes", "--rank", "--coordinator", "--job"}
NATIVE_FLAGS = ("--native", "--nproc", "--nproc-per-node", "--nproc_per_node")


class Host:
    """What the fixture `rdt_host` gives. A method returns however its command ended, so assert on the outcome.

    A `workload` is a bundled name, a component, a source file or a project's folder, and `arguments` are its own.
    Keywords are the flags of the same names, with `timeout` in seconds, and `flags` takes any others.
    `record` only says whether to record, since the fixture names the file. Native actors and ranks are never recorded.
    """

    def __init__(self, binary: Path, recordings: Recordings | None) -> None:
        self._binary = binary
        self._recordings = recordings

    def run(
        self,
        workload: StrPath,
        *arguments: str,
        sim: bool = False,
        nproc: int | None = None,
        seed: int | None = None,
        faults: str | None = None,
        inputs: Mapping[str, StrPath] | None = None,
        outputs: Mapping[str, StrPath] | None = None,
        timeout: float | None = None,
        record: bool = True,
        flags: Sequence[str] = (),
    ) -> Outcome:
        """Runs a workload once, live or simulated. `faults` needs `sim`.

        The run stays on this machine even if `srun` or `mpirun` has started the tests, unless `flags` describe a job.
        """
        __tracebackhide__ = True
        words = ["run", _operand(workload), *(["--sim"] if sim else [])]
        words += _valued(nproc=nproc, seed=seed, faults=faults, timeout=timeout)
        words += [*_named("input", inputs), *_named("output", outputs)]
        return self._perform(words, flags, arguments, record)

    def explore(
        self,
        workload: StrPath,
        *arguments: str,
        runs: int | None = None,
        nproc: int | None = None,
        seed: int | None = None,
        faults: str | None = None,
        corpus: StrPath | None = None,
        inputs: Mapping[str, StrPath] | None = None,
        timeout: float | None = None,
        record: bool = True,
        flags: Sequence[str] = (),
    ) -> Outcome:
        """Simulates many schedules. The seeds in `corpus` go first, and one that fails is added to that file."""
        __tracebackhide__ = True
        words = ["explore", _operand(workload), *_named("input", inputs)]
        words += _valued(runs=runs, nproc=nproc, seed=seed, faults=faults, corpus=corpus, timeout=timeout)
        return self._perform(words, flags, arguments, record)

    def replay(self, recording: StrPath, *, timeout: float | None = None, flags: Sequence[str] = ()) -> Outcome:
        """Runs the component in a recording again."""
        __tracebackhide__ = True
        return self._perform(["replay", _operand(recording), *_valued(timeout=timeout)], flags, (), record=False)

    def _perform(self, words: list[str], flags: Sequence[str], arguments: Sequence[str], record: bool) -> Outcome:
        __tracebackhide__ = True
        if isinstance(flags, str):
            raise TypeError(f"flags is a list of words, such as {flags.split()}")
        rest = [*flags, "--", *arguments] if arguments else [*flags]
        command = shlex.join([_binary.NAME, *words, *rest])
        names = {str(flag).partition("=")[0] for flag in [*words, *flags]}
        recordings = self._recordings if record and names.isdisjoint(NATIVE_FLAGS) else None
        file = recordings.begin() if recordings else None
        alone = words[0] == "run" and names.isdisjoint(JOB_FLAGS)
        own = _valued(record=file, nodes=1 if alone else None)
        code, document, printed = _binary.call(self._binary, [*words, *own, *rest])
        outcome = read(document, code, printed, command, file if file and file.exists() else None)
        if recordings and file:
            recordings.end(file, outcome)
        return outcome


def _operand(path: StrPath) -> str:
    """Keeps a path from being taken for a flag, and a path object from being taken for a bundled name."""
    text = os.fspath(path)
    return f"./{text}" if text.startswith("-") or not (isinstance(path, str) or "/" in text) else text


def _valued(**values: StrPath | float | None) -> list[str]:
    """With `=`, a value may start with a dash."""
    texts = {flag: os.fspath(value) if isinstance(value, os.PathLike) else value for flag, value in values.items()}
    return [f"--{flag}={text}" for flag, text in texts.items() if text is not None]


def _named(flag: str, paths: Mapping[str, StrPath] | None) -> list[str]:
    return [f"--{flag}={name}={os.fspath(path)}" for name, path in (paths or {}).items()]
