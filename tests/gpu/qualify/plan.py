"""Every check. Add one to `correctness` or `benchmarks`, and its target, if it has one, to `targets.py`."""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from .bundle import HOME, NATIVE, Bundle
from .check import Check, Json, ObstacleError, require
from .machine import Machine
from .scenarios import judge_run, spread

TRANSPORTS = ("cuda-ipc", "nccl", "nixl", "host", "tcp")

# The seconds that a run gets, and those more in which rdt-host can say what it was waiting for.
RUN_SECONDS = 40
GRACE_SECONDS = 5
SELF_TEST_SECONDS = 240

# As many as a large model has tensors, and the least multiple of 128 bytes with which they make 4 GiB.
PIECES = 37_000
PIECE_BYTES = 116_096
# Four buffers hold the pieces and their gaps, and `bench` takes at most 90% of a card.
PIECES_CARD_GIBIBYTES = 36

# torch's libraries are gigabytes to read.
TORCH_SECONDS = 90


def doctor(bundle: Bundle) -> Check:
    return Check("doctor", [str(bundle.host), "doctor", "--json"], 60, dict)


def judge_self_test(document: Json) -> Json:
    require(any("cuda" in check["device"] for check in document["checks"]), "it checked nothing on a GPU")
    return {"checks": document["checks"]}


def judge_bench(document: Json) -> Json:
    judge_run(document)
    require(bool(document["rows"]), "it measured nothing")
    require(all(row["wrong"] == 0 for row in document["rows"]), "bytes were wrong, or were not checked")
    return {"rows": document["rows"], "transports": document["transfers"]["by_transport"]}


def judge_metric(metric: str, document: Json) -> Json:
    judge_run(document)
    figures = {f"{key}_us": document["metrics"][metric][key] * 1e6 for key in ("p50", "p99")}
    return {**figures, "transports": document["transfers"]["by_transport"]}


def judge_exchange(document: Json) -> Json:
    judge_run(document)
    return {"transports": document["transfers"]["by_transport"]}


def judge_torch(document: Json) -> Json:
    if "obstacle" in document:
        raise ObstacleError(document["obstacle"])
    return document


@dataclass(frozen=True)
class Plan:
    bundle: Bundle
    machine: Machine

    def listing(self) -> Check:
        """It also leaves the guest compiled, for all the runs that then start at once."""

        def judge(document: Json) -> Json:
            names = [scenario.name for scenario in self.bundle.scenarios]
            require(document["results"]["scenarios"] == names, "the guest and the bundle list different scenarios")
            return {}

        return self.on_cpu("guest", "run GUEST -- list", judge)

    def correctness(self) -> Iterator[Check]:
        """These run several at a time."""
        self_test = [str(self.bundle.host), "doctor", "--self-test", "--json"]
        yield Check("self-test/default", self_test, SELF_TEST_SECONDS, judge_self_test)
        # The self-test takes nixl only by name.
        with_nixl = [*self_test, "--transport", "nixl"]
        yield Check("self-test/nixl", with_nixl, 120, judge_self_test, obstacle=self.machine.obstacle("nixl"))

        # Both workers abort their communicator whenever it is idle, and build another for the next transfer.
        evictions = self.on_gpu("evictions/nccl", "nccl", "run ping-pong -- --rounds 5", partial(judge_metric, "round"))
        yield replace(evictions, environment={**evictions.environment, "RDT_NCCL_IDLE_SECONDS": "0"})

        yield from self.native()

        workers = min(8, max(4, len(self.machine.cards)))
        for number, transport in enumerate(TRANSPORTS):
            words = f"run GUEST --memory 16M -- all-to-all {workers}"
            yield self.on_gpu(f"exchange/{transport}", transport, words, judge_exchange, workers=workers)
            for scenario in spread(self.bundle.scenarios, number / len(TRANSPORTS)):
                words = f"run GUEST {scenario.flags()} -- {scenario.name}"
                judge = partial(scenario.judge, transport)
                check = self.on_gpu(f"scenarios/{transport}/{scenario.name}", transport, words, judge)
                is_nccls_own = transport == "nccl" and len(self.machine.cards) > 2 and not self.machine.stand_in
                if is_nccls_own and "every_reduction" in scenario.name:
                    check = replace(check, obstacle="NCCL chooses the order of its sums, so their bits are not fixed")
                yield check

    def native(self) -> Iterator[Check]:
        """In the runner's own Python."""
        too_old = "native actors need Python 3.11 or later" if sys.version_info < (3, 11) else None
        no_torch = None if importlib.util.find_spec("torch") else "the runner's own Python has no torch"
        if self.machine.stand_in:
            no_torch = "torch cannot run on the stand-ins"
        programs = [
            ("plain", "card"),
            *(("torch", name) for name in ("streams", "values", "sharing", "polls", "groups")),
        ]
        for folder, name in programs:
            script = self.bundle.folder / NATIVE / folder
            command = [str(self.bundle.host), "run", str(script), "--native", "--python", sys.executable, "--json"]
            command += ["--device", "cuda", "--timeout", f"{TORCH_SECONDS - GRACE_SECONDS}s", "--", name]
            obstacle = too_old or (no_torch if folder == "torch" else None)
            yield Check(f"native/{name}", command, TORCH_SECONDS, judge_exchange, obstacle=obstacle)
        script = self.bundle.folder / NATIVE / "ranks/calls.py"
        command = [str(self.bundle.host), "run", str(script), "--nproc", "3", "--python", sys.executable, "--json"]
        command += ["--device", "cuda", "--timeout", f"{TORCH_SECONDS - GRACE_SECONDS}s", "--", "nccl", "cuda"]
        yield Check("native/ranks", command, TORCH_SECONDS, judge_exchange, obstacle=too_old or no_torch)

    def benchmarks(self) -> Iterator[Check]:
        """These run alone and in this order, so those with a target come first."""
        # The stand-in's copies and kernels run on one core.
        stand_in = self.machine.stand_in
        large = "-e 32M -n 4" if stand_in else "-e 1G -n 100"
        repeats = 100 if stand_in else 2000
        yield self.on_gpu("bench/cuda-ipc", "cuda-ipc", f"bench -b 16M {large}", judge_bench)

        # On one card, as the bare copy is.
        words = f"bench -b 8 -e 8 --depth 1 -n {repeats} -w 100"
        yield self.on_gpu("latency/fetch", "cuda-ipc", words, judge_bench, one_card=True)
        bare_copy = [sys.executable, "-m", "qualify.bare_copy"]
        environment = {"PYTHONPATH": str(HOME)}
        yield Check("latency/bare-copy", bare_copy, RUN_SECONDS, dict, environment, label=self.label("one process"))

        judge = partial(judge_metric, "round")
        two = f"run ping-pong -- --rounds {repeats}"
        one = f"run ping-pong --workers 1 -- --rounds {repeats}"
        if len(self.machine.cards) > 1 and self.machine.joins_all_cards("cuda-ipc"):
            yield self.on_gpu("round/two-cards", "cuda-ipc", two, judge)
        yield self.on_gpu("round/shared-card", "cuda-ipc", two, judge, one_card=True)
        yield self.on_gpu("round/one-worker", "cuda-ipc", one, judge, workers=1)
        yield self.on_cpu("round/cpu", two, judge)
        yield self.on_cpu("round/cpu-one-worker", one, judge)

        yield from self.many_pieces()
        yield from self.casts()
        yield from self.nccl_collective()

        workers = min(8, max(2, len(self.machine.cards)))
        for transport in ("cuda-ipc", "nccl"):
            sizes = f"-b 4K -e {'512K' if stand_in else '64M'} -f 128"
            words = f"bench --pattern all-reduce --planned --workers {workers} {sizes} -n 5"
            yield self.on_gpu(f"all-reduce/{transport}", transport, words, judge_bench, workers=workers)

        yield self.on_gpu("bench/segments", "cuda-ipc", "bench -b 16M -e 16M --segment 16K", judge_bench)
        yield self.on_gpu("bench/send", "cuda-ipc", "bench --operation send -b 8 -e 8", judge_bench)
        words = f"run weight-sync -- --rollouts 3 --split columns --size {'16M' if stand_in else '1G'}"
        yield self.on_gpu("bench/weight-sync", "cuda-ipc", words, partial(judge_metric, "sync"), workers=4)
        for transport in ("host", "tcp", "nccl", "nixl"):
            words = f"bench -b 4K -e {'512K' if stand_in else '64M'} -f 128"
            yield self.on_gpu(f"bench/{transport}", transport, words, judge_bench)

    def many_pieces(self) -> Iterator[Check]:
        """A plan in which each piece is a step, scattered at both ends; and one copy of as many bytes."""
        pieces = 100 if self.machine.stand_in else PIECES
        obstacle = None if self.machine.stand_in else self.machine.lack_of_memory(PIECES_CARD_GIBIBYTES)
        for name, size, flags in [
            ("plan/pieces", PIECE_BYTES, f"--planned --segment {PIECE_BYTES} -m {pieces}"),
            ("plan/one-copy", pieces * PIECE_BYTES, ""),
        ]:
            words = f"bench -b {size} -e {size} --depth 1 -n 10 {flags}"
            check = self.on_gpu(name, "cuda-ipc", words, judge_bench, one_card=True)
            yield replace(check, obstacle=check.obstacle or obstacle)

    def casts(self) -> Iterator[Check]:
        """A fetch that casts from F32 to BF16 on one card, and torch's cast of as many bytes in one process."""
        size, count = (1 << 20, 4) if self.machine.stand_in else (256 << 20, 100)
        words = f"bench -b {size} -e {size} -n {count} -d F32 --cast BF16"
        yield self.on_gpu("cast/fetch", "cuda-ipc", words, judge_bench, one_card=True)
        command = [sys.executable, "-m", "qualify.torch_cast", str(size), str(count)]
        environment = {"PYTHONPATH": os.pathsep.join(filter(None, [str(HOME), os.environ.get("PYTHONPATH")]))}
        obstacle = "torch cannot run on the stand-ins" if self.machine.stand_in else None
        yield Check("cast/torch", command, TORCH_SECONDS, judge_torch, environment, obstacle, self.label("one process"))

    def nccl_collective(self) -> Iterator[Check]:
        """An all-reduce that NCCL runs for rdt-host, and a bare loop of the same."""
        cards = min(8, len(self.machine.cards))
        size, count = (1 << 20, 4) if self.machine.stand_in else (1 << 30, 20)
        words = f"bench --pattern all-reduce --planned --workers {cards} -b {size} -e {size} --depth 1 -n {count}"
        ours = self.on_gpu("nccl-collective/ours", "nccl", words, judge_bench, workers=cards)
        ours = replace(ours, obstacle=ours.obstacle or ("it needs two cards" if cards < 2 else None))
        yield ours
        library = self.machine.part("transports", "nccl")["detail"].partition("(")[2].rpartition(")")[0]
        command = [sys.executable, "-m", "qualify.bare_all_reduce", library, *map(str, (cards, size, count))]
        environment = {"PYTHONPATH": str(HOME)}
        yield replace(ours, name="nccl-collective/bare", command=command, judge=dict, environment=environment)

    def on_gpu(
        self,
        name: str,
        transport: str,
        words: str,
        judge: Callable[[Json], Json],
        workers: int = 2,
        one_card: bool = False,
    ) -> Check:
        """`workers` is how many the command starts, which decides the label of its figures."""
        cards = len(self.machine.cards)
        environment = {}
        # Cards with no peer access are no fault of the transport.
        if cards > 1 and (one_card or not self.machine.joins_all_cards(transport)):
            environment["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
            cards = 1
        label = self.label("shared GPU" if workers > cards else "a GPU for each worker")
        command = self.command(words, "--device", "cuda", "--transport", transport)
        obstacle = self.machine.obstacle(transport)
        return Check(name, command, RUN_SECONDS + GRACE_SECONDS, judge, environment, obstacle, label)

    def on_cpu(self, name: str, words: str, judge: Callable[[Json], Json]) -> Check:
        return Check(name, self.command(words, "--device", "cpu"), RUN_SECONDS + GRACE_SECONDS, judge, label="CPU")

    def command(self, words: str, *flags: str) -> list[str]:
        """`words` are split at spaces, and GUEST stands for the guest's file."""
        verb, *rest = [str(self.bundle.guest) if word == "GUEST" else word for word in words.split()]
        # With --nodes, runners that one launcher has started on several machines do not join each other.
        return [str(self.bundle.host), verb, "--json", "--nodes", "1", "--timeout", f"{RUN_SECONDS}s", *flags, *rest]

    def label(self, words: str) -> str:
        return f"stand-in, {words}" if self.machine.stand_in else words
