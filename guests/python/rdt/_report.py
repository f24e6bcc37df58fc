"""Results, metrics, progress, notes and rare cases. Any actor may report."""

from __future__ import annotations

import json
from contextlib import AbstractContextManager

from . import _wit


def result(key: str, value: object) -> None:
    """Sets a result: something that must be equal on every run, and so enters the digest.

    The value is whatever `json.dumps` takes. Integers must lie within ±2**53.
    """
    try:
        encoded = json.dumps(value, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise type(error)(f"result {key!r} cannot be written as JSON: {error}") from None
    _wit.set_result(key, encoded)


def observe(metric: str, unit: str, amount: float) -> None:
    """Adds a finite measurement to a metric. A metric keeps one unit."""
    _wit.observe(metric, unit, amount)


class _Timer:
    __slots__ = ("metric", "start")

    def __init__(self, metric: str) -> None:
        self.metric = metric

    def __enter__(self) -> None:
        self.start = _wit.now()

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if kind is None:
            _wit.observe(self.metric, "s", (_wit.now() - self.start) / 1e9)


def timer(metric: str) -> AbstractContextManager[None, None]:
    """Adds the seconds that a `with` block takes to a metric, unless the block raises."""
    return _Timer(metric)


def progress(done: int, total: int) -> None:
    """Says how far the run has come, for the progress bar. The latest report wins."""
    _wit.progress(done, total)


def note(text: str) -> None:
    """Adds a line to the story of a simulated run. A live run drops it."""
    _wit.note(text)


def sometimes(name: str, condition: object) -> None:
    """Counts a rare case if `condition` is true. `explore` lists the names whose condition held in no run."""
    _wit.sometimes(name, bool(condition))
