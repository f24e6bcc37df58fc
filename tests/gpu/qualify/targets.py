"""Holds the figures of one run against the project's targets. A miss does not fail the run."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from .check import Json, Result

# The results that passed, by name. A target that looks up another is not measured.
Passed = dict[str, Result]


class Measure(NamedTuple):
    source: Result
    value: float
    is_met: bool
    text: str


def bandwidth(passed: Passed) -> Measure:
    source = passed["bench/cuda-ipc"]
    ratio, size = min((row["gb_per_s"] / row["baseline_gb_per_s"], row["bytes"]) for row in source.figures["rows"])
    return Measure(source, ratio, ratio >= 0.95, f"{ratio:.3f} at its worst, which is at {size >> 20} MiB")


def small_fetch(passed: Passed) -> Measure:
    source = passed["latency/fetch"]
    fetch = source.figures["rows"][0]["p50_us"]
    bare = passed["latency/bare-copy"].figures["p50_us"]
    return Measure(source, fetch / bare, fetch <= 2 * bare, f"{fetch / bare:.2f}: {fetch:.1f} us against {bare:.1f}")


def round_time(passed: Passed) -> Measure:
    source = passed.get("round/two-cards") or passed["round/shared-card"]
    median = source.figures["p50_us"]
    return Measure(source, median, median < 150, f"{median:.1f} us")


def many_pieces(passed: Passed) -> Measure:
    source = passed["plan/pieces"]
    rate = source.figures["rows"][0]["gb_per_s"]
    copy = passed["plan/one-copy"].figures["rows"][0]["baseline_gb_per_s"]
    return Measure(source, rate / copy, rate >= 0.9 * copy, f"{rate / copy:.3f}: {rate:.0f} GB/s against {copy:.0f}")


def cast(passed: Passed) -> Measure:
    source = passed["cast/fetch"]
    rate = source.figures["rows"][0]["gb_per_s"]
    torch = passed["cast/torch"].figures["gb_per_s"]
    return Measure(
        source, rate / torch, rate >= 0.9 * torch, f"{rate / torch:.3f}: {rate:.0f} GB/s against {torch:.0f}"
    )


def nccl_all_reduce(passed: Passed) -> Measure:
    source = passed["nccl-collective/ours"]
    ours = source.figures["rows"][0]["time_us"]
    bare = passed["nccl-collective/bare"].figures["time_us"]
    return Measure(source, bare / ours, bare >= 0.95 * ours, f"{bare / ours:.3f}: {ours:.0f} us against {bare:.0f}")


TARGETS: dict[str, Callable[[Passed], Measure]] = {
    "cuda-ipc at 0.95 of a device copy, from 16 MiB up": bandwidth,
    "a small fetch within 2 times a bare copy and wait": small_fetch,
    "a ping-pong round under 150 us": round_time,
    "a plan of 37,000 pieces at 0.9 of one device copy": many_pieces,
    "a cast in a transfer at 0.9 of torch's cast": cast,
    "NCCL's all-reduce at 0.95 of a bare loop": nccl_all_reduce,
}


def passed_by_name(results: Iterable[Result]) -> Passed:
    return {result.check.name: result for result in results if result.verdict == "passed"}


def judge(results: Iterable[Result], stand_in: bool) -> list[Json]:
    passed = passed_by_name(results)
    judged: list[Json] = []
    for name, measure in TARGETS.items():
        try:
            source, value, is_met, text = measure(passed)
        except KeyError as lacking:
            judged.append({"name": name, "verdict": "not-measured", "text": f"it needs {lacking.args[0]}"})
            continue
        verdict = "met" if is_met else "missed"
        if stand_in:
            verdict = "not-judged"
        judged.append({"name": name, "verdict": verdict, "value": value, "text": text, "label": source.check.label})
    return judged


def round_profile(results: Iterable[Result]) -> Json | None:
    """Splits a round between two workers on one card into three parts, by the differences of four medians.

    One worker does the same work on the card in one context. The CPU shows what a second process costs without a card.
    """
    passed = passed_by_name(results)
    names = [f"round/{name}" for name in ("shared-card", "one-worker", "cpu", "cpu-one-worker")]
    if not all(name in passed for name in names):
        return None
    shared, one_worker, cpu, cpu_one_worker = (passed[name].figures["p50_us"] for name in names)
    device_work = one_worker - cpu_one_worker
    return {
        "label": passed[names[0]].check.label,
        "round_us": shared,
        "host_us": cpu,
        "device_work_us": device_work,
        "switching_us": shared - cpu - device_work,
    }
