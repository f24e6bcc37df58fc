"""Finding the `rdt-host` binary, and getting a JSON document out of it."""

import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

NAME = "rdt-host"
FORMAT = 1
# How long a host that was asked to stop has to end its workers and close its recording.
GRACE_S = 10
MOST_LINES = 30


class HostError(Exception):
    """The binary is missing, or ended without a document that this package can read."""


def find(configured: Path | None) -> Path:
    if configured is not None:
        if not shutil.which(configured):
            raise HostError(f"{configured} is not an executable file; correct --rdt-host-binary or rdt_host_binary")
        return configured
    beside = Path(sys.executable).parent
    found = shutil.which(NAME, path=os.pathsep.join([str(beside), sysconfig.get_path("scripts")])) or shutil.which(NAME)
    if found is None:
        raise HostError(
            f"there is no {NAME} in {beside} or on PATH; install it, or name it with --rdt-host-binary or the ini "
            "option rdt_host_binary"
        )
    return Path(found).absolute()


def call(binary: Path, words: Sequence[str]) -> tuple[int, dict[str, Any], str]:
    """Gives the exit code, the document and the text on stderr."""
    __tracebackhide__ = True
    # Files, because a process that outlives a killed host would hold a pipe open.
    with TemporaryFile() as stdout, TemporaryFile() as stderr:
        try:
            host = subprocess.Popen([binary, "--json", *words], stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr)
        except OSError as error:
            raise HostError(f"cannot start {binary}: {error.strerror}") from None
        try:
            code = host.wait()
        finally:
            _stop(host)
        stdout.seek(0)
        stderr.seek(0)
        output, printed = stdout.read(), stderr.read().decode(errors="replace")

    try:
        document = json.loads(output)
    except ValueError:
        document = None
    if code < 0 or not isinstance(document, dict):
        ending = f"was killed by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with {code}"
        raise HostError(f"{binary} {ending}, and gave no result\n{tail(printed)}".rstrip())
    if document.get("format") != FORMAT:
        raise HostError(f"{binary} writes format {document.get('format')}, not {FORMAT}; install its release's package")
    return code, document, printed


def _stop(host: subprocess.Popen[bytes]) -> None:
    """Ends a host whose wait was cut short, as by Ctrl-C or a test's time limit."""
    try:
        host.terminate()
        with suppress(subprocess.TimeoutExpired):
            host.wait(GRACE_S)
    finally:
        host.kill()
        host.wait()


def tail(printed: str) -> str:
    """The last lines, indented."""
    return "\n".join(f"  {line}" for line in printed.rstrip().splitlines()[-MOST_LINES:])
