"""Running a program where it can reach no network and leave nothing behind."""

import contextlib
import os
import signal
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from programs.job import LAUNCHED

# Ray probes the metadata addresses of clouds, and `mpirun` listens on a real interface if there is any. So the network
# has loopback alone. When the first process of a PID namespace ends, the kernel ends the rest, daemons included.
UNSHARE = ["unshare", "--map-root-user", "--net", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc"]
# A /dev/shm of its own goes with the namespace, and gives the peers' shared memory huge pages, as a worker's pool has.
ENTER = f"""
set -e
PATH=$PATH:/usr/sbin:/sbin ip link set lo up
mount -t tmpfs -o huge=within_size shm /dev/shm 2>/dev/null || mount -t tmpfs shm /dev/shm
{LAUNCHED}=$EPOCHREALTIME "$@"
exit
"""


@dataclass(frozen=True)
class Outcome:
    printed: str
    # Why it failed, if it did.
    cause: str | None
    said: str = ""


def last_words(said: str) -> str:
    lines = [line.strip() for line in said.splitlines() if any(letter.isalnum() for letter in line)]
    errors = [line for line in lines if "error" in line.lower()]
    return (errors or lines or ["it said nothing"])[-1][:300]


def supervised(command: list[str], environment: dict[str, str] | None = None, timeout: float | None = None) -> Outcome:
    """Runs a command in a process group of its own, which is killed on a timeout or an interrupt."""
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        try:
            child = subprocess.Popen(
                command, env=environment, stdin=subprocess.DEVNULL, stdout=out, stderr=err, start_new_session=True
            )
        except OSError as error:
            return Outcome("", f"cannot run {command[0]}: {error.strerror}")
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(timeout)
        finally:
            status = child.returncode
            if status is None:
                os.killpg(child.pid, signal.SIGKILL)
                child.wait()
        out.seek(0)
        err.seek(0)
        printed, said = (file.read().decode(errors="replace") for file in (out, err))
    if status is None:
        return Outcome(printed, f"timed out after {timeout:g} s", said)
    return Outcome(printed, f"exit status {status}: {last_words(said)}" if status else None, said)


def isolated(command: list[str], variables: dict[str, str], timeout: float) -> Outcome:
    """The command sees only `variables` and an empty home, so it finds no credentials and no cluster of the user's."""
    with tempfile.TemporaryDirectory(prefix="peers-", ignore_cleanup_errors=True) as home:
        # Without this file, Ray asks which cloud it is in.
        (Path(home) / "ray_bootstrap_config.yaml").write_text("provider:\n  type: local\n")
        environment = {
            "PATH": os.environ.get("PATH", os.defpath),
            "HOME": home,
            "TMPDIR": home,
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "UCX_NET_DEVICES": "lo",
            "GLOO_SOCKET_IFNAME": "lo",
        }
        return supervised([*UNSHARE, "bash", "-c", ENTER, "bash", *command], environment | variables, timeout)


def obstacle() -> str | None:
    """Why this machine cannot isolate a program, if it cannot."""
    cause = isolated(["true"], {}, 30).cause
    return cause and f"the peers run only in namespaces, which need `unshare`, `ip` and `mount` ({cause})"
