"""What the machine has."""

from __future__ import annotations

import os
import platform
import re
from dataclasses import dataclass
from pathlib import Path

from .check import Json


def read(path: str) -> str | None:
    try:
        return Path(path).read_text(errors="replace").strip()
    except OSError:
        return None


def cores() -> int:
    return len(os.sched_getaffinity(0))


def describe_system() -> Json:
    processor = re.search(r"^model name\s*: (.*)", read("/proc/cpuinfo") or "", re.MULTILINE)
    return {
        "system": platform.platform(),
        "processor": processor[1] if processor else platform.machine(),
        "cores": cores(),
        "kernel_driver": read("/proc/driver/nvidia/version"),
        "rdma_devices": sorted(path.name for path in Path("/sys/class/infiniband").glob("*")),
    }


@dataclass(frozen=True)
class Machine:
    # The document of `rdt-host doctor`.
    doctor: Json
    stand_in: bool
    # Why the user has turned a transport off, by its name.
    turned_off: dict[str, str]

    def part(self, kind: str, name: str) -> Json:
        [part] = [part for part in self.doctor[kind] if part["name"] == name]
        return dict(part)

    @property
    def cuda(self) -> Json:
        return self.part("devices", "cuda")

    @property
    def cards(self) -> list[str]:
        return re.findall(r"^card \d+: (.*)", self.cuda["detail"], re.MULTILINE)

    def lack_of_memory(self, gibibytes: int) -> str | None:
        """Why the first card cannot hold this much."""
        size = re.search(r", ([\d.]+) GiB, ", self.cards[0])
        return None if size and float(size[1]) >= gibibytes else f"it needs a card of {gibibytes} GiB"

    def obstacle(self, transport: str) -> str | None:
        if transport in self.turned_off:
            return self.turned_off[transport]
        part = self.part("transports", transport)
        return None if part["available"] else f"{transport} is not available: {part['detail']}"

    def joins_all_cards(self, transport: str) -> bool:
        pairs = [pair for pair in self.doctor["pairs"] if "cpu" not in (pair["from"], pair["to"])]
        return all(transport in (pair["transport"], *pair["also"]) for pair in pairs)

    def describe(self) -> Json:
        return {
            "cards": self.cards,
            "driver": self.cuda["detail"].partition("\n")[0],
            "libraries": {name: self.part("transports", name)["detail"] for name in ("nccl", "nixl")},
        }
