#!/usr/bin/env python3
"""Puts the bugs of device-bugs/ into a copy of host/transport, and requires that the stand-ins show each."""

import json
import os
import shlex
import subprocess
import sys
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from mutation import ROOT, TARGET, Bug, Failure, build, choose, each_at_once, mutate, new_parser, read_bugs

TRANSPORT = Path("host/transport/src")
BINARY = "rdt-host-device-mutants"
STAND_IN = TARGET / "stand-in-cuda"
# tests/run installs it.
NIXL = TARGET / "test-wheels/.nixl_cu13.mesonpy.libs"
# For a command that gives no --timeout. A host that hangs even so is killed after KILL_AFTER seconds.
TIMEOUT = "60s"
KILL_AFTER = 180
# The runs are live, so a bug that needs a race shows in most of them, and not in all.
TRIES = 8


@dataclass(frozen=True)
class DeviceBug(Bug):
    command: str
    env: dict[str, str | int] = field(default_factory=dict)
    refusal: str | None = None


@dataclass(frozen=True)
class Outcome:
    kind: str
    message: str = ""

    def is_right_for(self, bug: DeviceBug) -> bool:
        return bug.refusal in self.message if bug.refusal else self.kind == "passed"


def prepare(command: list[str]) -> None:
    if subprocess.run(command, cwd=ROOT, check=False).returncode != 0:
        raise Failure(f"`{shlex.join(command)}` failed")


@cache
def guest() -> str:
    folder = TARGET / "guests"
    options = ["--target", "wasm32-wasip2", "--profile", "guest", "--target-dir", str(folder)]
    prepare(["cargo", "build", "-p", "scenarios", *options])
    return str(folder / "wasm32-wasip2/guest/scenarios.wasm")


def host(bug: DeviceBug, switched_on: bool) -> Outcome:
    verb, *rest = [guest() if word == "GUEST" else word for word in shlex.split(bug.command)]
    limit = ["--timeout", TIMEOUT] if verb == "run" and "--timeout" not in rest else []
    command = [str(TARGET / "release" / BINARY), verb, "--json", *limit, *rest]
    environment = {
        **{name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"},
        "LD_LIBRARY_PATH": f"{STAND_IN}:{STAND_IN / 'nccl'}",
        "RDT_NIXL_LIBRARY": str(NIXL),
        "RDT_BUG": bug.name if switched_on else "",
        **{name: str(value) for name, value in bug.env.items()},
    }
    try:
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=KILL_AFTER, check=False)
        document = json.loads(done.stdout)
    except subprocess.TimeoutExpired:
        return Outcome("hang")
    except json.JSONDecodeError:
        return Outcome("crash", done.stderr)
    return (
        Outcome(document["error"]["kind"], document["error"]["message"]) if "error" in document else Outcome("passed")
    )


def hunt(bug: DeviceBug) -> Outcome:
    if not (clean := host(bug, switched_on=False)).is_right_for(bug):
        raise Failure(f"with no bug, `{bug.command}` gave {clean.kind}: {clean.message}")
    for _ in range(TRIES):
        if not (found := host(bug, switched_on=True)).is_right_for(bug):
            return found
    raise Failure(f"`{bug.command}` does not show it in {TRIES} runs")


def main() -> None:
    parser = new_parser(__doc__)
    options = parser.parse_args()
    bugs = read_bugs(DeviceBug, "device-bugs")
    chosen = choose(parser, bugs, options.names)
    changed = mutate(TRANSPORT, BINARY, bugs)
    if options.check:
        print(f"every edit of the {len(bugs)} bugs applies")
        return

    build(changed, ["--bin", BINARY])
    prepare([str(ROOT / "tests/stand-in-cuda/build.sh"), str(STAND_IN)])
    if any("GUEST" in bug.command for bug in chosen):
        guest()
    found = each_at_once(chosen, hunt, lambda outcome: f"{outcome.kind}: {outcome.message}")
    print("| Bug | Mistake | The run ends with |\n|---|---|---|")
    for bug in chosen:
        print(f"| `{bug.name}` | {bug.mistake} | {f'`{found[bug.name].kind}`' if bug.name in found else 'FAILED'} |")
    if missed := [bug.name for bug in chosen if bug.name not in found]:
        raise Failure(f"failed: {', '.join(missed)}")


if __name__ == "__main__":
    try:
        main()
    except Failure as failure:
        sys.exit(str(failure))
