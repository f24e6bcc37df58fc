"""The scenarios of tests/guests/scenarios, and what each expects. tests/e2e/scenarios.rs judges them alike."""

from __future__ import annotations

import re
from collections import defaultdict
from itertools import zip_longest
from typing import NamedTuple

from .check import Json, require


class Scenario(NamedTuple):
    name: str
    # How many transfers may complete and fail, as Rust patterns.
    completed: str
    failed: str

    def flags(self) -> str:
        flags = "--memory 64M" if self.name.startswith("collectives::large") else "--memory 16M"
        if self.name.startswith("stalls::"):
            flags += " --stall-timeout 2s"
            if "fenced" in self.name:
                flags += " --fence-timeout 4s"
        return flags

    def judge(self, transport: str, document: Json) -> Json:
        judge_run(document)
        require(document["device"] == "cuda", f"it ran on {document['device']}")
        transfers = document["transfers"]
        for key, pattern in (("completed", self.completed), ("failed", self.failed)):
            require(matches(pattern, transfers[key]), f"{transfers[key]} transfers {key}, and it expects {pattern}")
        used = set(transfers["by_transport"])
        named = document["results"].get("named")
        if named is None:
            require(used <= {transport, "local"}, f"it used {sorted(used)}")
        else:
            require(used >= set(named), f"it named {named}, and used {sorted(used)}")
        return {}


def judge_run(document: Json) -> None:
    """What holds for every run that passes."""
    require(document["status"] == "passed", f"its status is {document['status']}")
    require(not document["findings"], f"it has findings: {document['findings']}")
    for key in ("leaked_bytes", "withheld_bytes"):
        require(document["memory"][key] == 0, f"{key} is {document['memory'][key]}")


def matches(pattern: str, count: int) -> bool:
    if pattern == "_":
        return True
    low, dots, high = pattern.partition("..")
    if not dots:
        return count == int(low)
    return int(low) <= count and (not high or count <= int(high.removeprefix("=")))


COUNT = r"(_|\d+|\d+\.\.|\d+\.\.=\d+)"
ENTRY = re.compile(rf"(\w+)(?: as \w+)? => \({COUNT}, {COUNT}\),")


def parse(source: str) -> list[Scenario]:
    """Reads the guest's `list.rs`."""
    scenarios = []
    topic = ""
    for line in map(str.strip, source.splitlines()):
        entry = ENTRY.fullmatch(line)
        if entry:
            scenarios.append(Scenario(f"{topic}::{entry[1]}", entry[2], entry[3]))
        elif line.endswith(" {"):
            topic = line.removesuffix(" {")
        elif line not in ("", "}") and not line.startswith("//"):
            raise ValueError(f"cannot read this line of the list of scenarios: {line}")
    return scenarios


def spread(scenarios: list[Scenario], start: float) -> list[Scenario]:
    """Takes the topics in turn, each from the fraction `start` of its length on.

    So a run that is short of time covers every topic, and transports with different starts cover different scenarios.
    """
    topics = defaultdict(list)
    for scenario in scenarios:
        topics[scenario.name.partition("::")[0]].append(scenario)
    rotated = []
    for topic in topics.values():
        first = int(len(topic) * start)
        rotated.append(topic[first:] + topic[:first])
    return [scenario for turn in zip_longest(*rotated) for scenario in turn if scenario is not None]
