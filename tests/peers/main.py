"""Runs the same work on rdt-host and on its peers, and prints Markdown tables. A miss is a row, not a failed exit."""

import argparse
import contextlib
import json
import signal
import sys
from collections.abc import Iterator
from pathlib import Path

import isolation
import machine
import tables
from install import MODEL, Missing, Supplies, output
from peers import PEERS, US
from targets import Repeat
from works import WORKS


def existing(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text} is not a file")
    return Path(text).absolute()


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number above 0")
    return int(text)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/peers/run", description=__doc__)
    add = parser.add_argument
    rivals = [name for name in PEERS if name != US]
    add("--works", nargs="+", choices=WORKS, default=list(WORKS), metavar="WORK", help="of " + ", ".join(WORKS))
    add("--peers", nargs="*", choices=rivals, default=rivals, metavar="PEER", help="of " + ", ".join(rivals))
    add("--repeats", type=positive, default=3, metavar="N", help="how often each work is measured (3)")
    add("--binary", type=existing, metavar="PATH", help="the rdt-host to measure (a dist build of this checkout)")
    add("--model", type=existing, metavar="PATH", help=f"a safetensors file (that of {MODEL[0]})")
    add("--timeout", type=positive, default=300, metavar="SECONDS", help="for each launch of a peer (300)")
    add("--json", type=Path, metavar="FILE", help="also save every repeat's figures, as seconds")
    options = parser.parse_args()
    if options.json and (options.json.is_dir() or not options.json.parent.is_dir()):
        parser.error(f"argument --json: no file can be made at {options.json}")
    return options


def launches(works: list[str], peers: list[str]) -> Iterator[tuple[str, list[str]]]:
    """One repeat. The machine's speed drifts, so the peers take turns at each work, unless they are slow to start."""
    for work in works:
        yield from ((peer, [work]) for peer in peers if work in PEERS[peer].works and not PEERS[peer].slow_start)
    for peer in peers:
        if PEERS[peer].slow_start and (own := [work for work in works if work in PEERS[peer].works]):
            yield peer, own


def measure(plan: list[tuple[str, list[str]]], supplies: Supplies, timeout: int, name: str) -> Repeat:
    repeat: Repeat = {}
    for peer, works in plan:
        load = machine.Load()
        attempts = PEERS[peer].attempt(works, supplies, timeout)
        for work, attempt in attempts.items():
            repeat.setdefault(work, {})[peer] = attempt
        failed = ", FAILED" if any(isinstance(attempt, str) for attempt in attempts.values()) else ""
        taken = f"{load.seconds():.0f} s, other programs took {load.share():.0%}"
        print(f"{name}: {peer}: {' '.join(works)}: {taken}{failed}", file=sys.stderr)
    return repeat


def run(options: argparse.Namespace) -> None:
    if obstacle := isolation.obstacle():
        raise Missing(obstacle)
    works = [work for work in WORKS if work in options.works]
    plan = list(launches(works, [peer for peer in PEERS if peer == US or peer in options.peers]))
    supplies = Supplies({need: path for need in ("binary", "model") if (path := getattr(options, need))})
    version = output(supplies.get("binary"), "--version").strip()
    for peer, own in plan:
        for work in own:
            # Its rows will give the cause.
            with contextlib.suppress(Missing):
                PEERS[peer].paths(work, supplies)

    load = machine.Load()
    names = [f"repeat {number + 1} of {options.repeats}" for number in range(options.repeats)]
    repeats = [measure(plan, supplies, options.timeout, name) for name in names]
    seconds, share, model = load.seconds(), load.share(), str(options.model or MODEL[0])

    print(f"# {version} and its peers\n")
    print(f"The machine has {machine.describe()}. Other programs took {share:.0%} of the cores in the {seconds:.0f} s.")
    print(f"A cell is the median and the range, with `--repeats {options.repeats}`. GB is 10^9 bytes.")
    if "gpt2" in works:
        print(f"The model is `{model}`.")
    print("\n" + tables.report(works, repeats))
    if options.json:
        peers = {peer: PEERS[peer].title for peer, _ in plan} | {US: version}
        raw = {"machine": machine.describe(), "others_share": share, "model": model, "peers": peers, "repeats": repeats}
        options.json.write_text(json.dumps(raw, default=vars, ensure_ascii=False, indent=1) + "\n")


def main() -> int:
    options = parse()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        run(options)
    except Missing as cause:
        print(f"error: {cause}", file=sys.stderr)
        return 3
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
