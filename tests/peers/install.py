"""Getting what the peers need, under target/peers. All of it happens before any namespace is entered."""

import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from isolation import supervised

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
FOLDER = ROOT / "target/peers"
VENV = FOLDER / "venv"
PYTHON = VENV / "bin/python"
PYTHON_PROJECT = ROOT / "tests/guests/programs/python"

VERSIONS = {
    "ray": "2.61.0",
    "torch": "2.13.0",
    "nixl": "1.5.2",
    "numpy": "2.4.6",
    "huggingface_hub": "2.8.0",
    "safetensors": "0.8.0",
    "transformers": "5.27.1",
    "matplotlib": "3.11.2",
    "openmpi": "5.0.11",
}
MODEL = ("openai-community/gpt2", "model.safetensors")


class Missing(Exception):
    """Something could not be installed or built."""


def output(*words: str | Path, **variables: str) -> str:
    outcome = supervised([str(word) for word in words], dict(os.environ) | variables)
    if outcome.cause:
        raise Missing(outcome.cause)
    return outcome.printed


def once(stamp: Path, version: str, install: Callable[[], object]) -> None:
    """The stamp is written last, so an interrupted installation is done again."""
    if not stamp.exists() or stamp.read_text() != version:
        print(f"installing {stamp.stem} {version}", file=sys.stderr)
        stamp.unlink(missing_ok=True)
        install()
        stamp.write_text(version)


def package(name: str) -> Path:
    once(VENV / "venv.stamp", sys.version.split()[0], lambda: output(sys.executable, "-m", "venv", "--clear", VENV))
    pin = f"{name}=={VERSIONS[name]}"
    once(VENV / f"{name}.stamp", VERSIONS[name], lambda: output(PYTHON, "-m", "pip", "install", "--quiet", pin))
    return VENV


def open_mpi() -> Path:
    prefix, version = FOLDER / "openmpi", VERSIONS["openmpi"]
    create = ["micromamba", "create", "--yes", "--override-channels", "--channel", "conda-forge", f"openmpi={version}"]
    once(prefix / "openmpi.stamp", version, lambda: output(*create, "--prefix", prefix))
    # conda-forge's wrapper would look for conda-forge's compiler.
    for source, program in (("mpi.c", "peer"), ("mpi_collectives.c", "peer-collectives")):
        output(prefix / "bin/mpicc", "-O3", HERE / "programs" / source, "-o", prefix / "bin" / program, OMPI_CC="cc")
    return prefix / "bin"


def model() -> Path:
    copy = FOLDER / "gpt2" / MODEL[1]
    if not copy.exists():
        package("huggingface_hub")
        print(f"fetching {MODEL[0]}", file=sys.stderr)
        fetch = f"import sys, huggingface_hub; huggingface_hub.hf_hub_download(*{MODEL}, local_dir=sys.argv[1])"
        output(PYTHON, "-c", fetch, copy.parent)
    return copy


def binary() -> Path:
    print("building rdt-host", file=sys.stderr)
    manifest, target = ROOT / "Cargo.toml", ROOT / "target"
    output("cargo", "build", "--profile=dist", "--locked", "--manifest-path", manifest, "--target-dir", target)
    return target / "dist/rdt-host"


class Supplies:
    """Gets each need at most once, and remembers why one could not be had."""

    def __init__(self, given: dict[str, Path]) -> None:
        FOLDER.mkdir(parents=True, exist_ok=True)
        self.known: dict[str, Path | Missing] = dict(given)
        self.recipes: dict[str, Callable[[], Path]] = {
            **{
                name: partial(package, name)
                for name in ("ray", "torch", "nixl", "numpy", "safetensors", "transformers")
            },
            "openmpi": open_mpi,
            "model": model,
            "binary": binary,
            "guest": partial(self.build, HERE / "programs/guest.c", "guest.wasm"),
            "python-guest": partial(self.build, PYTHON_PROJECT, "python.wasm"),
            "python-project": lambda: PYTHON_PROJECT,
        }

    def build(self, source: Path, name: str) -> Path:
        output(self.get("binary"), "build", source, "-o", FOLDER / name)
        return FOLDER / name

    def get(self, need: str) -> Path:
        if need not in self.known:
            try:
                self.known[need] = self.recipes[need]()
            except Missing as cause:
                self.known[need] = Missing(f"no {need}: {cause}")
        found = self.known[need]
        if isinstance(found, Missing):
            raise found
        return found
