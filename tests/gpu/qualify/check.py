"""A check, and what came of it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

Json = dict[str, Any]
Verdict = Literal["passed", "failed", "hung", "unfinished", "not-run"]


class CheckError(Exception):
    """What is wrong with a check's output."""


class ObstacleError(Exception):
    """Why this machine cannot run a check, where only its command could find that out."""


def require(condition: bool, complaint: str) -> None:
    if not condition:
        raise CheckError(complaint)


@dataclass(frozen=True)
class Check:
    """A command that prints one JSON document, and exits with 0 if it has passed."""

    name: str
    command: Sequence[str]
    # The seconds after which it counts as hung.
    limit: float
    # Gets the document of a command that exited with 0. It returns the figures to keep, or raises CheckError or
    # ObstacleError.
    judge: Callable[[Json], Json]
    environment: Mapping[str, str] = field(default_factory=dict)
    # Why this machine cannot run it.
    obstacle: str | None = None
    # What its figures were measured on.
    label: str | None = None

    @property
    def group(self) -> str:
        """Groups get equal shares of time."""
        return "/".join(self.name.split("/")[:2])


@dataclass(frozen=True)
class Result:
    check: Check
    verdict: Verdict
    seconds: float = 0.0
    reason: str | None = None
    output: str | None = None
    figures: Json = field(default_factory=dict)

    @property
    def is_failure(self) -> bool:
        return self.verdict in ("failed", "hung")

    def to_json(self) -> Json:
        keys: Json = {"name": self.check.name, "verdict": self.verdict, "seconds": round(self.seconds, 2)}
        if self.reason is not None:
            keys["reason"] = self.reason
        if self.output is not None:
            keys.update(command=list(self.check.command), environment=dict(self.check.environment), output=self.output)
        if self.figures:
            keys["figures"] = self.figures
        if self.figures and self.check.label is not None:
            keys["label"] = self.check.label
        return keys
