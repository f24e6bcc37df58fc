"""Holds every collective, cast and block scaling against torch and numpy, on every transport, live and simulated.

`.ci/slow numerics` builds and installs what this needs, and runs it.
"""

import argparse
import json
import os
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch

import arrays
from cases import Cases

TARGET = Path(__file__).resolve().parents[2] / "target"
GUEST = TARGET / "guests/wasm32-wasip2/guest/scenarios.wasm"
STAND_IN = TARGET / "stand-in-cuda"
NIXL = Path(sysconfig.get_path("platlib")) / ".nixl_cu13.mesonpy.libs/libnixl_capi.so"

BACKENDS = [
    *(f"--device cpu --transport {name}" for name in ("shm", "tcp", "host", "nixl")),
    *(f"--device cuda --transport {name}" for name in ("cuda-ipc", "nccl", "tcp", "host", "nixl")),
    *(f"--sim --transport {name}" for name in ("shm", "cuda-ipc", "nccl", "tcp", "host", "nixl")),
    "--sim --nodes 2",
]
MOST_COMPLAINTS = 10


def run(host: Path, backend: str, seed: int, folder: Path, results: Path) -> str:
    """Returns the run's digest."""
    environment = os.environ | {
        "LD_LIBRARY_PATH": str(STAND_IN),
        "STAND_IN_CUDA_SEED": str(seed),
        "RDT_NCCL_LIBRARY": str(STAND_IN / "nccl"),
        "RDT_NIXL_LIBRARY": str(NIXL),
        "UCX_NET_DEVICES": "lo",
    }
    environment.pop("CUDA_VISIBLE_DEVICES", None)
    files = ["--input", f"cases={folder / 'cases.safetensors'}", "--output", f"results={results}"]
    flags = [*backend.split(), "--seed", str(seed), "--memory", "256M", "--timeout", "5m", "--json", *files]
    ended = subprocess.run(
        [host, "run", GUEST, *flags, "--", "numerics"], env=environment, capture_output=True, text=True
    )
    if ended.returncode != 0:
        raise SystemExit(f"seed {seed} failed with {backend}:\n{ended.stderr[-2000:]}{ended.stdout[-2000:]}")
    return str(json.loads(ended.stdout)["digest"])


def complaints(cases: Cases, results: Path) -> Iterator[str]:
    found: dict[str, arrays.Array] = {}
    for file in results.iterdir():
        found |= arrays.load(file)
    for name, expected in cases.after.items():
        if complaint := expected.complaint(found[name]):
            yield f"{name}: {complaint} ({cases.words[name.partition('.')[0]]})"


def passes(host: Path, seed: int, folder: Path) -> bool:
    cases = Cases(seed)
    arrays.save(folder / "cases.safetensors", cases.before, cases.words)
    digests = set()
    is_right = True
    for backend in BACKENDS:
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            digest = run(host, backend, seed, folder, Path(scratch, "results"))
            wrong = list(complaints(cases, Path(scratch, "results")))
        digests.add(digest)
        is_right &= not wrong
        print(f"seed {seed}, {backend}: {len(cases.words)} cases, {len(wrong)} wrong tensors, digest {digest[:16]}")
        for complaint in wrong[:MOST_COMPLAINTS]:
            print(f"  {complaint}")
    if len(digests) > 1:
        print(f"seed {seed} has {len(digests)} different digests")
    return is_right and len(digests) == 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="*", type=int, default=[1, 2, 3])
    parser.add_argument("--host", type=Path, default=TARGET / "release/rdt-host")
    options = parser.parse_args()
    # Each thread's share of a tensor would have a scalar tail.
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory(dir=TARGET) as folder:
        verdicts = [passes(options.host, seed, Path(folder)) for seed in options.seeds]
    sys.exit(0 if all(verdicts) else 1)


if __name__ == "__main__":
    main()
