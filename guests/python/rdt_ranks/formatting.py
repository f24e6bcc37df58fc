"""Naming ranks in messages."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

_MOST_LINES = 16
_MOST_RUNS = 12


def actor_of(rank: int) -> str:
    return f"rank-{rank}"


def named(ranks: Iterable[int]) -> str:
    """Such as `rank 3` or `ranks 0-2, 5`."""
    ordered = sorted(ranks)
    runs: list[list[int]] = []
    for rank in ordered:
        if runs and runs[-1][1] == rank - 1:
            runs[-1][1] = rank
        else:
            runs.append([rank, rank])
    shown = ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in runs[:_MOST_RUNS])
    if len(runs) > _MOST_RUNS:
        shown += f", ... ({len(ordered)} in all)"
    return f"rank {shown}" if len(ordered) == 1 else f"ranks {shown}"


def grouped(texts: Mapping[int, str]) -> list[str]:
    """A line for each text, with the ranks that have it. The rarest comes first."""
    ranks_of: defaultdict[str, list[int]] = defaultdict(list)
    for rank in sorted(texts):
        ranks_of[texts[rank]].append(rank)
    lines = [f"{named(ranks)}: {text}" for text, ranks in sorted(ranks_of.items(), key=lambda it: len(it[1]))]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES - 1 : -1] = [f"... and {len(lines) - _MOST_LINES} more"]
    return lines
