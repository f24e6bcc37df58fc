"""What the command asks of a peer's program, and how the program answers."""

import json
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median

# Starts each line of an answer, since libraries print too.
MARK = "@peers "
# The variable that holds the wall-clock time at which the program was launched.
LAUNCHED = "PEERS_LAUNCHED"


@dataclass(frozen=True)
class Figure:
    column: str
    seconds: float
    setting: str = ""
    # Shown beside the peer's figures, but never its best.
    aside: bool = False


Measure = Callable[[], Iterable[Figure]]


def works() -> list[str]:
    return sys.argv[1:]


def path(need: str) -> Path:
    """Where the command put something that this peer needs."""
    return Path(os.environ[variable(need)])


def variable(need: str) -> str:
    return "PEERS_" + need.upper().replace("-", "_")


def since_launch(moment: float) -> float:
    return moment - float(os.environ[LAUNCHED])


def serve(measures: dict[str, Measure]) -> None:
    """Answers each work once it is whole, so a later failure does not lose it. `measures` gives the order."""
    for work, measure in measures.items():
        if work in works():
            figures = [vars(figure) for figure in measure()]
            print(f"\n{MARK}{json.dumps({'work': work, 'figures': figures})}", flush=True)


def answers(printed: str) -> Iterator[tuple[str, list[Figure]]]:
    for line in printed.splitlines():
        if line.startswith(MARK):
            answer = json.loads(line.removeprefix(MARK))
            yield answer["work"], [Figure(**figure) for figure in answer["figures"]]


def typical(spoil: Callable[[], object], move: Callable[[], object], check: Callable[[], object], phases: int) -> float:
    """The median seconds of `move`, after one more phase that warms it up."""
    seconds = []
    for _ in range(1 + phases):
        spoil()
        start = time.perf_counter()
        move()
        seconds.append(time.perf_counter() - start)
        check()
    return median(seconds[1:])
