"""What the machine is, and how much of it other programs take. Ratios from a busy machine mean little."""

import contextlib
import os
import platform
import time
from pathlib import Path

TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


def describe() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    cores = len(os.sched_getaffinity(0))
    return f"{cores} cores of {next(names, platform.machine())}, {memory:.0f} GiB of memory, Linux {platform.release()}"


def others_seconds() -> float:
    """The CPU time so far of every other process and of its ended children, and what a hypervisor has stolen.

    Busy time less our own would not do: nobody is charged for Ray's workers once they end.
    """
    ticks = int(Path("/proc/stat").read_text().split()[8])
    for process in Path("/proc").iterdir():
        if process.name.isdigit() and int(process.name) != os.getpid():
            with contextlib.suppress(OSError):
                ticks += sum(map(int, (process / "stat").read_bytes().rpartition(b")")[2].split()[11:15]))
    return ticks / TICKS_PER_SECOND


class Load:
    """Make it and read it only while no peer runs."""

    def __init__(self) -> None:
        self.begun, self.others = time.monotonic(), others_seconds()

    def seconds(self) -> float:
        return time.monotonic() - self.begun

    def share(self) -> float:
        # A short span counts as a second, so that one stray tick does not look like a busy machine.
        return max(0.0, others_seconds() - self.others) / max(1.0, self.seconds()) / (os.cpu_count() or 1)
