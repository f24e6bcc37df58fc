"""One run, from the bundle to the report."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import tempfile
import traceback
import zipfile
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path

from .bundle import CHECKOUT, Bundle
from .check import Check, Result
from .machine import Machine
from .options import parse
from .plan import Plan, doctor
from .report import EXIT_CODES, Report
from .schedule import Queue, Scheduler

# Fractions of the time limit. The first phase starts no check after the first, and is over at the second.
CORRECTNESS = (0.55, 0.66)
# The same for the whole run. The rest is for killing processes and writing the report.
WHOLE = (0.95, 0.98)


class SetupError(Exception):
    """Why no check can be run."""


def unpack(path: Path, folder: Path) -> Bundle:
    try:
        return Bundle.unpack(path, folder)
    except (OSError, zipfile.BadZipFile) as error:
        raise SetupError(f"cannot unpack {path}: {error}. tests/gpu/bundle builds it") from None


def environment(options: Namespace, bundle: Bundle) -> dict[str, str]:
    variables = {**os.environ, "XDG_CACHE_HOME": str(bundle.folder / "cache")}
    # UCX's port asks no caller who it is, so it stays off the network unless the user names a device.
    variables.setdefault("UCX_NET_DEVICES", "lo")
    if options.no_nixl:
        # One scenario names every transport that its workers have.
        variables["RDT_NIXL_LIBRARY"] = os.devnull
    elif bundle.nixl is not None:
        variables.setdefault("RDT_NIXL_LIBRARY", str(bundle.nixl))
    if options.stand_in:
        folder = CHECKOUT / "target/stand-in-cuda"
        if subprocess.run([CHECKOUT / "tests/stand-in-cuda/build.sh", folder]).returncode != 0:
            raise SetupError("the stand-in libraries could not be built")
        variables.update(LD_LIBRARY_PATH=str(folder), RDT_NCCL_LIBRARY=str(folder / "nccl"))
    return variables


class Run:
    def __init__(self, options: Namespace, report: Report) -> None:
        self.options = options
        self.report = report
        self.scheduler = Scheduler(report)

    def phase(self, queue: Queue, jobs: int, fractions: tuple[float, float]) -> None:
        last_start, end = (self.report.started + self.options.time_limit * fraction for fraction in fractions)
        self.scheduler.run(queue, jobs, last_start, end)
        # In case the runner itself is killed later.
        self.report.write(is_final=False)

    def prerequisite(self, check: Check) -> Result:
        self.phase(Queue([check]), 1, WHOLE)
        for result in self.report.results:
            if result.check is check and result.verdict == "passed":
                return result
            if result.check is check:
                raise SetupError(f"{check.name} did not pass: {result.reason}\n{result.output or ''}".strip())
        raise SetupError(f"{check.name} was not run: {self.scheduler.why_stopped()}")

    def survey(self, bundle: Bundle) -> Machine:
        turned_off = {"nixl": "--no-nixl was given"} if self.options.no_nixl else {}
        machine = Machine(self.prerequisite(doctor(bundle)).figures, self.options.stand_in, turned_off)
        if not machine.cuda["available"]:
            raise SetupError(f"this machine has no GPU that rdt-host can use: {machine.cuda['detail']}")
        if not machine.cards:
            raise SetupError(f"cannot read the cards from what doctor says: {machine.cuda['detail']}")
        self.report.machine.update(machine.describe())
        for transport in self.options.require:
            obstacle = machine.obstacle(transport)
            if obstacle is not None:
                raise SetupError(obstacle)
        return machine

    def chosen(self, checks: Iterable[Check]) -> list[Check]:
        return [check for check in checks if any(text in check.name for text in self.options.only)]

    def queue(self, checks: list[Check]) -> Queue:
        for check in checks:
            if check.obstacle is not None:
                self.report.results.append(Result(check, "not-run", reason=check.obstacle))
        return Queue(check for check in checks if check.obstacle is None)

    def run(self, folder: Path, plan_type: type[Plan]) -> None:
        bundle = unpack(self.options.bundle, folder)
        self.report.bundle = bundle.about
        self.scheduler.environment = environment(self.options, bundle)
        machine = self.survey(bundle)
        plan = plan_type(bundle, machine)
        correctness = self.queue(self.chosen(plan.correctness()))
        benchmarks = self.queue(self.chosen(plan.benchmarks()))
        if not any(correctness) and not any(benchmarks):
            raise SetupError(f"no check that can run here has one of these in its name: {' '.join(self.options.only)}")

        print("\n".join([*machine.cards, self.report.machine["driver"]]), flush=True)
        if machine.obstacle("nixl") is None:
            print("note: any local user can write to a worker through nixl's port; --no-nixl leaves it out", flush=True)
        try:
            self.prerequisite(plan.listing())
            self.phase(correctness, self.options.jobs, CORRECTNESS)
            self.phase(benchmarks, 1, WHOLE)
            self.phase(correctness, self.options.jobs, WHOLE)
        finally:
            for check in [*correctness, *benchmarks]:
                self.report.results.append(Result(check, "not-run", reason=self.scheduler.why_stopped()))


def main(arguments: list[str] | None = None, plan_type: type[Plan] = Plan) -> int:
    options = parse(arguments)
    report = Report(options.output, options.stand_in)
    try:
        report.write(is_final=False)
    except OSError as error:
        print(f"error: cannot write the report: {error}", file=sys.stderr)
        return EXIT_CODES["error"]

    def interrupt(number: int, frame: object) -> None:
        report.interrupted = True

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # nohup has asked for its signal to be ignored.
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, interrupt)
    try:
        with tempfile.TemporaryDirectory(prefix="rdt-qualify-") as folder:
            Run(options, report).run(Path(folder), plan_type)
    except SetupError as error:
        report.error = str(error)
    except Exception:
        # What has been learnt so far is worth keeping.
        report.error = f"the runner failed:\n{traceback.format_exc()}"
    report.write(is_final=True)
    print(report.summary())
    return EXIT_CODES[report.status]
