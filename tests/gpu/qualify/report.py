"""The JSON file, and its summary for the terminal."""

from __future__ import annotations

import json
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import Path

from . import targets
from .check import Json, Result
from .machine import describe_system

EXIT_CODES = {"passed": 0, "failed": 1, "error": 3, "interrupted": 130}
MOST_FAILURES_SHOWN = 10


@dataclass
class Report:
    path: Path
    stand_in: bool
    results: list[Result] = field(default_factory=list)
    machine: Json = field(default_factory=describe_system)
    bundle: Json = field(default_factory=dict)
    # Why the checks could not be run.
    error: str | None = None
    interrupted: bool = False
    started: float = field(default_factory=time.monotonic)

    @property
    def status(self) -> str:
        if self.interrupted:
            return "interrupted"
        if self.error is not None:
            return "error"
        return "failed" if any(result.is_failure for result in self.results) else "passed"

    def counts(self) -> dict[str, Counter[str]]:
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        for result in self.results:
            group = result.check.group
            counts[group if group.startswith("scenarios/") else group.partition("/")[0]][result.verdict] += 1
        return dict(sorted(counts.items()))

    def write(self, is_final: bool) -> None:
        document = {
            "format": 1,
            "status": self.status if is_final else "running",
            "error": self.error,
            "date": datetime.now(timezone.utc).isoformat(timespec="seconds"),
            "elapsed_s": round(time.monotonic() - self.started, 1),
            "stand_in": self.stand_in,
            "bundle": self.bundle,
            "machine": self.machine,
            "counts": self.counts(),
            "targets": targets.judge(self.results, self.stand_in),
            "round_profile": targets.round_profile(self.results),
            "checks": [result.to_json() for result in self.results],
        }
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_text(json.dumps(document, indent=1) + "\n")

    def summary(self) -> str:
        lines = []
        for group, counts in self.counts().items():
            lines.append(f"{group:20} " + ", ".join(f"{count} {verdict}" for verdict, count in sorted(counts.items())))
        lines += self.troubles()
        for target in targets.judge(self.results, self.stand_in):
            if "value" in target:
                lines.append(f"{target['verdict']}: {target['name']}: {target['text']} ({target['label']})")
        profile = targets.round_profile(self.results)
        if profile is not None:
            lines.append(
                "a round of {round_us:.0f} us is about {host_us:.0f} on the host, {device_work_us:.0f} of device work "
                "and {switching_us:.0f} of switching between processes ({label})".format(**profile)
            )
        if self.error is not None:
            lines.append(f"error: {self.error}")
        lines.append(f"{self.status}, in {time.monotonic() - self.started:.0f} s. The report is {self.path}")
        return "\n".join(lines)

    def troubles(self) -> list[str]:
        def first_line(result: Result) -> str:
            return (result.reason or "").partition("\n")[0].removesuffix(" Searched:")[:200]

        failures = [result for result in self.results if result.is_failure or result.verdict == "unfinished"]
        failures.sort(key=lambda result: not result.is_failure)
        lines = [f"{it.verdict}: {it.check.name}: {first_line(it)}" for it in failures[:MOST_FAILURES_SHOWN]]
        if len(failures) > MOST_FAILURES_SHOWN:
            lines.append(f"and {len(failures) - MOST_FAILURES_SHOWN} more")
        reasons = Counter(first_line(result) for result in self.results if result.verdict == "not-run")
        return lines + [f"{count} not run: {reason}" for reason, count in reasons.items()]
