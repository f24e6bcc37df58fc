"""The runner's command line."""

from __future__ import annotations

import argparse
import os
import platform
from pathlib import Path

from . import bundle
from .machine import cores


def positive(text: str) -> int:
    if not text.isdigit() or int(text) == 0:
        raise argparse.ArgumentTypeError("give a whole number from 1")
    return int(text)


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description="Checks and measures rdt-host on this machine's GPUs, and writes one JSON file.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    output = Path(os.environ.get("OUT") or "out", f"qualification-{platform.node()}.json")
    add = parser.add_argument
    add("--bundle", type=Path, default=bundle.DEFAULT, metavar="FILE", help="what tests/gpu/bundle has built")
    add("--output", type=Path, default=output, metavar="FILE", help="the report")
    add("--time-limit", type=positive, default=480, metavar="SECONDS", help="for the whole run")
    add("--jobs", type=positive, default=min(8, max(2, cores() // 2)), metavar="N", help="checks at a time")
    add("--only", nargs="+", default=[""], metavar="TEXT", help="run the checks with one of these in their names")
    add("--require", nargs="+", default=[], choices=["nccl", "nixl"], help="fail if one of these is not available")
    add("--no-nixl", action="store_true", help="leave out nixl, whose port lets any local user write to a worker")
    add("--stand-in", action="store_true", help="use the stand-in CUDA driver and NCCL; it needs the checkout")
    options = parser.parse_args(arguments)
    if options.stand_in and bundle.HOME.is_file():
        parser.error("--stand-in builds its libraries in the checkout, so use tests/gpu/run there")
    return options
