#!/usr/bin/env python3
"""Puts the bugs of core-bugs/ into a copy of host/core. `explore` must find each one, and the core's tests most."""

import json
import os
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mutation import SCRATCH, TARGET, Bug, Failure, build, choose, each_at_once, mutate, new_parser, read_bugs

CORE = Path("host/core/src")
BINARY = "rdt-host-mutants"
EXPLORE = ["explore", "chaos", "--faults", "all"]
RULES = range(1, 12)
CLEAN_RUNS = 200
HARNESS = "protocol"
# The share of the bugs that the core's tests must catch by themselves.
LEAST_BY_HARNESS = 0.75


@dataclass(frozen=True)
class CoreBug(Bug):
    rule: int
    flags: str = ""

    def __post_init__(self) -> None:
        if self.rule not in RULES:
            raise Failure(f"{self.name}: a bug needs a rule from 1 to {RULES[-1]}")


@dataclass(frozen=True)
class Catch:
    runs: int
    kind: str
    deviations: int


def host(bug: Bug | None, arguments: list[str]) -> dict[str, Any]:
    """Runs the copy with one bug switched on, or none, and returns its JSON document."""
    command = [str(TARGET / "release" / BINARY), *arguments, "--json"]
    environment = {**os.environ, "RDT_BUG": bug.name if bug else ""}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    try:
        document: dict[str, Any] = json.loads(done.stdout)
    except json.JSONDecodeError as error:
        raise Failure(f"`{shlex.join(arguments)}` gave no document (exit {done.returncode}): {done.stderr}") from error
    return document


def outcome(document: dict[str, Any]) -> str:
    return str(document["error"]["kind"] if "error" in document else document["status"])


def passes_harness(harness: Path, bug: Bug | None) -> bool:
    """The property tests take nearly all of the time, so they run only if the others pass."""
    environment = {**os.environ, "RDT_BUG": bug.name if bug else "", "RUST_BACKTRACE": "0"}
    return all(
        subprocess.run([harness, *which], env=environment, capture_output=True, check=False).returncode == 0
        for which in (["--skip", "random::"], ["random::"])
    )


def caught_by_harness(harness: Path, bugs: list[CoreBug]) -> set[str]:
    if not passes_harness(harness, None):
        raise Failure("the core's tests fail with no bug switched on")
    passes = each_at_once(bugs, lambda bug: passes_harness(harness, bug), lambda it: "missed" if it else "caught")
    caught = {name for name, passed in passes.items() if not passed}
    print(f"the core's tests catch {len(caught)} of {len(bugs)} bugs", file=sys.stderr)
    return caught


def hunt(bug: CoreBug, runs: int) -> Catch:
    found = host(bug, [*EXPLORE, *bug.flags.split(), "--runs", str(runs)])
    (SCRATCH / f"{bug.name}.json").write_text(json.dumps(found, indent=2))
    if found["status"] == "passed":
        raise Failure(f"not found in {runs} runs")
    if "command" not in found:
        raise Failure(f"explore gave no command to run: {found['error']['message']}")
    for command in found["command"], found["shrunk"]["command"]:
        if (again := outcome(host(bug, shlex.split(command)[1:]))) != outcome(found):
            raise Failure(f"explore gave {outcome(found)}, but `{command}` gave {again}")
    if (clean := outcome(host(None, shlex.split(found["command"])[1:]))) != "passed":
        raise Failure(f"with no bug, `{found['command']}` gave {clean}")
    return Catch(found["runs"], outcome(found), found["shrunk"]["deviations"])


def print_table(bugs: list[CoreBug], catches: dict[str, Catch], by_harness: set[str]) -> None:
    print("| Bug | Rule | Core's tests | Runs | Caught by | Deviations |\n|---|--:|---|--:|---|--:|")
    for bug in bugs:
        catch = catches.get(bug.name)
        cells = f"{catch.runs} | `{catch.kind}` | {catch.deviations}" if catch else "| FAILED |"
        print(f"| `{bug.name}` | {bug.rule} | {'catch it' if bug.name in by_harness else 'miss it'} | {cells} |")


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--runs", type=int, default=20_000, help="the most runs for one bug (default: %(default)s)")
    parser.add_argument("--harness", action="store_true", help="run only the core's tests, which need no Wasmtime")
    options = parser.parse_args()

    bugs = read_bugs(CoreBug, "core-bugs")
    chosen = choose(parser, bugs, options.names)
    changed = mutate(CORE, BINARY, bugs)
    if options.check:
        print(f"every edit of the {len(bugs)} bugs applies")
        return

    targets = ["--package", "rdt-core"] if options.harness else ["--bin", BINARY]
    by_harness = caught_by_harness(build(changed, [*targets, "--test", HARNESS])[HARNESS], chosen)
    if not options.names and len(by_harness) < LEAST_BY_HARNESS * len(bugs):
        raise Failure(f"the core's tests must catch {LEAST_BY_HARNESS:.0%} of the bugs")
    if options.harness:
        return

    clean = host(None, [*EXPLORE, "--runs", str(CLEAN_RUNS)])
    if clean["status"] != "passed":
        raise Failure(f"chaos fails with no bug switched on: {clean['error']['message']}")
    catches = each_at_once(chosen, lambda bug: hunt(bug, options.runs), lambda it: f"{it.kind} in run {it.runs}")
    print_table(chosen, catches, by_harness)
    if missed := [bug.name for bug in chosen if bug.name not in catches]:
        raise Failure(f"failed: {', '.join(missed)}")
    kinds = {catch.kind for catch in catches.values()}
    if not options.names and (idle := [str(rule) for rule in RULES if f"rule-{rule}" not in kinds]):
        raise Failure(f"no bug was caught by the checker of rule {', '.join(idle)}")


if __name__ == "__main__":
    try:
        main()
    except Failure as failure:
        sys.exit(str(failure))
