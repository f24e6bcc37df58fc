"""The recordings that one test makes, and saving those of its failures."""

import hashlib
import json
import re
import shlex
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from ._binary import NAME
from ._outcome import Outcome

# Leaves room for the hash in a file name of 255 bytes, or the 143 of an encrypted home folder.
LONGEST_NAME = 100


class Recordings:
    def __init__(self) -> None:
        self._scratch = TemporaryDirectory(prefix="rdt-host-")
        self._begun = 0
        # A command that was killed or cut short has no outcome.
        self._failures: dict[Path, Outcome | None] = {}

    def begin(self) -> Path:
        """The file for a command to record into. It counts as a failure until `end` says otherwise."""
        self._begun += 1
        file = Path(self._scratch.name, f"{self._begun}.rdt")
        self._failures[file] = None
        return file

    def end(self, file: Path, outcome: Outcome) -> None:
        if outcome.status == "passed":
            del self._failures[file]
        else:
            self._failures[file] = outcome

    def save_failures(self, folder: Path, test_id: str) -> list[str]:
        """Saves those that no earlier call did, and says what became of each."""
        failures, self._failures = self._failures, {}
        name = "-".join(re.findall(r"\w+", test_id, re.ASCII))[-LONGEST_NAME:].lstrip("-") or "test"
        notes = []
        for file, outcome in failures.items():
            if not file.exists() or file.stat().st_size == 0:
                continue
            try:
                saved = folder / f"{name}-{_identity(file, outcome)[:16]}.rdt"
                _publish(file, saved)
            except OSError as error:
                notes.append(f"Cannot save a recording in {folder}: {error}")
            else:
                notes.append(f"The recording is {saved}\nTo replay it:\n  {shlex.join([NAME, 'replay', str(saved)])}")
        return list(dict.fromkeys(notes))

    def discard(self) -> None:
        self._scratch.cleanup()


def _identity(file: Path, outcome: Outcome | None) -> str:
    """The same for two recordings of one failure. Their bytes differ, because they hold the wall time."""
    if outcome is not None:
        # What `explore` records is the shrunk case.
        transcript = outcome.document.get("shrunk", outcome.document).get("transcript_digest")
        if transcript is not None:
            facts = [transcript, outcome.digest, outcome.error_kind, outcome.error_message]
            return hashlib.sha256(json.dumps(facts).encode()).hexdigest()
    with file.open("rb") as contents:
        return hashlib.file_digest(contents, "sha256").hexdigest()


def _publish(file: Path, saved: Path) -> None:
    """The file appears whole or not at all. Processes that race for one name have the same failure."""
    if saved.exists():
        return
    saved.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".", dir=saved.parent) as staging:
        Path(shutil.copy(file, Path(staging, "copy"))).rename(saved)
