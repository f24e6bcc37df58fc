"""The runner, on the stand-ins. It builds the binary, unless RDT_HOST names one."""

from __future__ import annotations

import contextlib
import dataclasses
import fcntl
import io
import json
import os
import subprocess
import sys
import tempfile
import unittest
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from unittest import mock

from qualify import packing, targets
from qualify.bundle import CHECKOUT, HOME
from qualify.check import Check, Json, Result
from qualify.main import main
from qualify.plan import Plan, judge_exchange, judge_torch
from qualify.schedule import Queue

SCENARIO = "refs::one_ref_as_two_arguments_moves_once"

# Both processes ignore SIGTERM and hold a lock on a file. The child has a process group of its own, as a worker has.
HANG = """
import fcntl, os, signal, sys
signal.signal(signal.SIGTERM, signal.SIG_IGN)
lock = open(sys.argv[1], "w")
fcntl.flock(lock, fcntl.LOCK_EX)
if os.fork() == 0:
    os.setpgid(0, 0)
    print("stuck", file=sys.stderr, flush=True)
    if sys.argv[2:]:
        os.kill(int(sys.argv[2]), signal.SIGTERM)
signal.alarm(300)
signal.pause()
"""


class Runs(unittest.TestCase):
    folder: Path
    bundle: Path
    host: Path
    guest: Path

    @classmethod
    def setUpClass(cls) -> None:
        folder = tempfile.TemporaryDirectory()
        cls.addClassCleanup(folder.cleanup)
        cls.folder = Path(folder.name)
        cls.bundle = cls.folder / "qualify.pyz"
        cls.host = Path(os.environ.get("RDT_HOST") or packing.build_host())
        cls.guest = packing.build_guest()
        packing.pack(cls.bundle, cls.host, cls.guest, None)

    def qualify(self, flags: str, plan: type[Plan] = Plan) -> tuple[int, Json, dict[str, Json]]:
        """The exit code, the report, and its checks by name."""
        output = self.folder / f"{self.id()}.json"
        arguments = ["--stand-in", "--no-nixl", "--bundle", str(self.bundle), "--output", str(output), *flags.split()]
        with contextlib.redirect_stdout(io.StringIO()):
            code = main(arguments, plan)
        report = json.loads(output.read_text())
        return code, report, {check["name"]: check for check in report["checks"]}

    def test_it_goes_on_after_a_failure_and_a_hang_and_reports_each(self) -> None:
        lock = self.folder / "lock"

        class Troubled(Plan):
            def correctness(self) -> Iterator[Check]:
                yield self.on_gpu("trouble/fails", "cuda-ipc", "run GUEST -- panic-in-driver", judge_exchange)
                yield Check("trouble/hangs", [sys.executable, "-c", HANG, str(lock)], 3, dict)
                yield Check("trouble/is-absent", [str(lock.with_name("absent"))], 3, dict)
                # With -S it sees no installed package.
                no_torch = [sys.executable, "-S", "-m", "qualify.torch_cast", "4", "1"]
                yield Check("trouble/lacks-torch", no_torch, 30, judge_torch, {"PYTHONPATH": str(HOME)})
                [scenario] = [scenario for scenario in self.bundle.scenarios if scenario.name == SCENARIO]
                miscounted = partial(scenario._replace(completed="2..=3").judge, "tcp")
                yield self.on_gpu("trouble/miscounts", "tcp", f"run GUEST -- {SCENARIO}", miscounted)
                yield self.on_gpu("trouble/strays", "tcp", f"run GUEST -- {SCENARIO}", partial(scenario.judge, "host"))
                yield from super().correctness()

        code, report, checks = self.qualify(
            f"--jobs 1 --only trouble {SCENARIO} latency/ plan/ cast/ all-reduce/", Troubled
        )
        self.assertEqual((code, report["status"]), (1, "failed"), report["error"])
        for name, verdict, reason in [
            ("trouble/fails", "failed", "shares are too few"),
            ("trouble/hangs", "hung", "killed"),
            ("trouble/is-absent", "failed", "cannot be started"),
            ("trouble/lacks-torch", "not-run", "cannot import torch"),
            ("trouble/miscounts", "failed", "1 transfers completed"),
            ("trouble/strays", "failed", "it used ['tcp']"),
            (f"scenarios/nixl/{SCENARIO}", "not-run", "--no-nixl"),
        ]:
            self.assertEqual(checks[name]["verdict"], verdict, name)
            self.assertIn(reason, checks[name]["reason"])
        self.assertIn("stuck", checks["trouble/hangs"]["output"])
        with lock.open() as file:
            # Either process would still hold it.
            self.assertTrue(is_released(file.fileno()))

        for transport in ("cuda-ipc", "nccl", "host", "tcp"):
            self.assertEqual(checks[f"scenarios/{transport}/{SCENARIO}"]["verdict"], "passed")
        self.assertEqual(checks["latency/fetch"]["label"], "stand-in, shared GPU")
        for name in ("cast/fetch", "all-reduce/cuda-ipc", "all-reduce/nccl"):
            self.assertEqual(checks[name]["verdict"], "passed", checks[name])
        verdicts = [target["verdict"] for target in report["targets"]]
        self.assertEqual(verdicts, ["not-measured", "not-judged", "not-measured", "not-judged", *["not-measured"] * 2])
        self.assertEqual(len(report["machine"]["cards"]), 1)

    def test_a_signal_ends_the_checks_and_the_report_says_what_was_left(self) -> None:
        command = [sys.executable, "-c", HANG, str(self.folder / "other-lock"), str(os.getpid())]

        class Interrupted(Plan):
            def listing(self) -> Check:
                return Check("guest", command, 200, dict)

        code, report, checks = self.qualify("--only bench/tcp", Interrupted)
        self.assertEqual((code, report["status"]), (130, "interrupted"))
        self.assertEqual([checks[name]["verdict"] for name in ("guest", "bench/tcp")], ["unfinished", "not-run"])

    def test_the_bundle_runs_by_itself_and_says_when_there_is_no_gpu(self) -> None:
        environment = {**os.environ, "CUDA_VISIBLE_DEVICES": "", "OUT": str(self.folder / "out")}
        ended = subprocess.run([sys.executable, self.bundle], cwd="/", env=environment, capture_output=True, text=True)
        self.assertEqual(ended.returncode, 3, ended.stderr)
        self.assertIn("this machine has no GPU", ended.stdout)
        [output] = (self.folder / "out").iterdir()
        self.assertEqual(json.loads(output.read_text())["status"], "error")

    def test_a_bundle_that_is_too_large_is_not_written(self) -> None:
        output = self.folder / "large.pyz"
        with mock.patch.object(packing, "MOST_BYTES", 1000), self.assertRaisesRegex(ValueError, "may have"):
            packing.pack(output, CHECKOUT / "LICENSE", self.guest, None)
        self.assertFalse(output.exists())


def is_released(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def check(name: str) -> Check:
    return Check(name, ["true"], 1, dict)


def passed(name: str, **figures: object) -> Result:
    return Result(check(name), "passed", figures=dict(figures))


class Shares(unittest.TestCase):
    def test_a_slow_group_gets_no_more_time_than_a_fast_one(self) -> None:
        seconds = {"scenarios/slow": 45, "scenarios/fast": 1}
        queue = Queue(check(f"{group}/{number}") for group in seconds for number in range(100))
        taken = []
        while sum(queue.spent.values()) < 180:
            next_check = queue.take([])
            assert next_check is not None
            queue.spent[next_check.group] += seconds[next_check.group]
            taken.append(next_check.group)
        self.assertEqual([taken.count(group) for group in seconds], [2, 90])
        self.assertEqual(len(list(queue)), 108)


class Targets(unittest.TestCase):
    def verdicts(
        self, worst_rate: float, fetch: float, round_time: float, plan_rate: float, cast: float, bare_loop: float
    ) -> list[str]:
        rows = [{"bytes": 1 << 24, "gb_per_s": rate, "baseline_gb_per_s": 100} for rate in (101, worst_rate)]
        results = [
            passed("bench/cuda-ipc", rows=rows),
            passed("latency/fetch", rows=[{"p50_us": fetch}]),
            passed("latency/bare-copy", p50_us=10),
            passed("round/shared-card", p50_us=round_time),
            passed("plan/pieces", rows=[{"gb_per_s": plan_rate, "baseline_gb_per_s": 10}]),
            passed("plan/one-copy", rows=[{"gb_per_s": 50, "baseline_gb_per_s": 100}]),
            passed("cast/fetch", rows=[{"gb_per_s": cast}]),
            passed("cast/torch", gb_per_s=200),
            passed("nccl-collective/ours", rows=[{"time_us": 100}]),
            passed("nccl-collective/bare", time_us=bare_loop),
        ]
        return [target["verdict"] for target in targets.judge(results, stand_in=False)]

    def test_each_is_met_on_one_side_of_its_bar_and_missed_on_the_other(self) -> None:
        self.assertEqual(self.verdicts(96, 19, 149, 91, 181, 96), ["met"] * 6)
        self.assertEqual(self.verdicts(94, 21, 151, 89, 179, 94), ["missed"] * 6)

    def test_the_parts_of_a_round_come_from_four_runs_that_passed(self) -> None:
        medians = {"shared-card": 800, "one-worker": 70, "cpu": 50, "cpu-one-worker": 30}
        results = [passed(f"round/{name}", p50_us=median) for name, median in medians.items()]
        profile = targets.round_profile(results) or {}
        self.assertEqual([profile[key] for key in ("host_us", "device_work_us", "switching_us")], [50, 40, 710])
        results[1] = dataclasses.replace(results[1], verdict="failed")
        self.assertIsNone(targets.round_profile(results))
