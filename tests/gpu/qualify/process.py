"""The processes of one check."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import IO

from .check import Check, CheckError, Json, ObstacleError, Result, Verdict

TAIL_BYTES = 3000


def tail(stream: IO[bytes]) -> str:
    stream.seek(max(0, stream.seek(0, os.SEEK_END) - TAIL_BYTES))
    return stream.read().decode(errors="replace")


def kill_session(session: int) -> None:
    """Each worker leads a process group of its own, so only the session holds all that a check has started."""
    for entry in Path("/proc").iterdir():
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if entry.name.isdigit() and os.getsid(int(entry.name)) == session:
                os.kill(int(entry.name), signal.SIGKILL)


def complaint(document: Json) -> str:
    """Why a command of rdt-host says that it failed."""
    lines = [document["error"]["message"]]
    for part in document.get("checks", []):
        if not part["passed"]:
            lines.append(f"{part['name']} on {part['device']} over {part['transport']}: {part['detail']}")
    lines += [wait["message"] for wait in document.get("waiting", [])]
    return "\n".join(lines)


class Running:
    def __init__(self, check: Check, environment: Mapping[str, str]) -> None:
        self.check = check
        self.started = time.monotonic()
        with contextlib.ExitStack() as files:
            # Not pipes, which a process that is stuck in the driver would hold open.
            self.stdout = files.enter_context(tempfile.TemporaryFile())
            self.stderr = files.enter_context(tempfile.TemporaryFile())
            self.process = subprocess.Popen(
                check.command,
                env={**environment, **check.environment},
                stdin=subprocess.DEVNULL,
                stdout=self.stdout,
                stderr=self.stderr,
                start_new_session=True,
            )
            self.files = files.pop_all()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    def has_exited(self) -> bool:
        """It is not reaped, so that no other process can get the session's id before `end`."""
        return os.waitid(os.P_PID, self.process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None

    def end(self, verdict: Verdict | None = None, reason: str | None = None) -> Result:
        """Kills what is left of it. With no verdict given, its output is judged."""
        seconds = self.seconds
        kill_session(self.process.pid)
        # A process that is stuck in the driver does not die.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(timeout=0.5)
        with self.files:
            if verdict is None:
                try:
                    return Result(self.check, "passed", seconds, figures=self.figures())
                except ObstacleError as obstacle:
                    return Result(self.check, "not-run", seconds, str(obstacle))
                except CheckError as error:
                    verdict, reason = "failed", str(error)
            return Result(self.check, verdict, seconds, reason, tail(self.stdout) + tail(self.stderr))

    def figures(self) -> Json:
        code = self.process.returncode
        self.stdout.seek(0)
        try:
            document = json.load(self.stdout)
        except ValueError:
            raise CheckError(f"it ended with status {code}, and printed no JSON document") from None
        try:
            if code != 0:
                raise CheckError(complaint(document))
            return self.check.judge(document)
        except (LookupError, TypeError, ArithmeticError) as error:
            raise CheckError(f"it ended with status {code}, and its document cannot be read: {error!r}") from None
