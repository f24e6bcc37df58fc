"""How a command ended, and assertions on that."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from ._binary import tail

DIVERGED = 4
# What a terminal would obey, in text from a guest or a recording.
OBEYED = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


@dataclass(frozen=True, kw_only=True)
class Finding:
    """Something that the host's checks found, or a warning."""

    kind: str
    message: str
    actors: tuple[str, ...]
    operations: tuple[str, ...]
    bytes: range | None


@dataclass(frozen=True, kw_only=True)
class Step:
    """One line of a story."""

    virtual_s: float
    text: str


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """How a `run`, `explore` or `replay` ended. A replay has the status and the results of the recorded run."""

    status: Literal["passed", "failed", "timed-out", "error", "interrupted"]
    exit_code: int
    error_kind: str | None
    error_message: str | None = field(repr=False)
    results: Mapping[str, Any]
    digest: str = field(repr=False)
    transcript_digest: str | None = field(repr=False)
    findings: tuple[Finding, ...] = field(repr=False)
    warnings: tuple[Finding, ...] = field(repr=False)
    story: tuple[Step, ...] = field(repr=False)
    printed: str = field(repr=False)
    """What the guests printed, and the host's text for people."""
    command: str = field(repr=False)
    """A shell command that repeats it. After a failed exploration, it runs only the seed that failed."""
    recording: Path | None = field(repr=False)
    """The recording that the command made, which lasts until the test ends."""
    document: Mapping[str, Any] = field(repr=False)
    """All that `--json` gave."""

    def assert_passed(self) -> Self:
        """Fails the test unless the status is `passed`."""
        __tracebackhide__ = True
        return self._require(self.status == "passed", "to pass")

    def assert_failed(self, kind: str | None = None) -> Self:
        """Fails the test unless the error is of this kind.

        With no kind, the workload itself must have failed: a timeout, a wrong flag or a broken replay will not do.
        """
        __tracebackhide__ = True
        if kind is not None:
            return self._require(self.error_kind == kind, f"to fail with {kind}")
        is_sound = self.exit_code != DIVERGED and not self.document.get("replay", {}).get("partial")
        return self._require(self.status == "failed" and is_sound, "the workload to fail")

    def assert_replayed(self) -> Self:
        """Fails the test unless this is a replay of a whole recording that did not diverge, however its run ended."""
        __tracebackhide__ = True
        return self._require(self._is_whole_replay(), "to replay whole and as recorded")

    def _is_whole_replay(self) -> bool:
        return self.exit_code != DIVERGED and self.document.get("replay", {}).get("partial") is False

    def _require(self, holds: bool, expected: str) -> Self:
        __tracebackhide__ = True
        if holds:
            return self
        ending = self.status if self.error_kind is None else f"{self.status} ({self.error_kind})"
        parts = [f"expected {expected}, but the status is {ending}", self.error_message]
        if self.story:
            steps = enumerate(self.story, 1)
            parts += ["The story:", *(f"{number:>4}. {step.virtual_s:.6f}s  {step.text}" for number, step in steps)]
        elif last_lines := tail(self.printed.removesuffix(f"error: {self.error_message}\n")):
            parts += ["It printed:", last_lines]
        parts += ["To run it again:", f"  {self.command}"]
        raise AssertionError(OBEYED.sub(lambda found: ascii(found[0])[1:-1], "\n".join(filter(None, parts))))


def read(document: Mapping[str, Any], exit_code: int, printed: str, command: str, recording: Path | None) -> Outcome:
    error = document.get("error", {})
    return Outcome(
        status=document["status"],
        exit_code=exit_code,
        error_kind=error.get("kind"),
        error_message=error.get("message"),
        results=document.get("results", {}),
        digest=document.get("digest", ""),
        transcript_digest=document.get("transcript_digest"),
        findings=tuple(map(_finding, document.get("findings", ()))),
        warnings=tuple(map(_finding, document.get("warnings", ()))),
        story=tuple(Step(virtual_s=step["virtual_s"], text=step["text"]) for step in document.get("story", ())),
        printed=printed,
        command=document.get("command", command),
        recording=recording,
        document=document,
    )


def _finding(keys: Mapping[str, Any]) -> Finding:
    return Finding(
        kind=keys["kind"],
        message=keys["message"],
        actors=tuple(keys["actors"]),
        operations=tuple(keys["operations"]),
        bytes=keys["bytes"] and range(keys["bytes"]["start"], keys["bytes"]["end"]),
    )
