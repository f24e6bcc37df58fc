import shutil
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def binary() -> Path:
    found = shutil.which("rdt-host")
    assert found, "python/tests/run puts the binary on PATH"
    return Path(found)


@pytest.fixture(scope="session")
def recordings(binary: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A folder with a recording of each sort."""
    folder = tmp_path_factory.mktemp("recordings")
    subprocess.run([binary, "run", "ping-pong", "--record=passed.rdt", "--", "--rounds=3"], cwd=folder, check=True)
    subprocess.run([binary, "explore", "early-release", "--record=failed.rdt", "--", "--buggy"], cwd=folder)
    (folder / "cut.rdt").write_bytes((folder / "passed.rdt").read_bytes()[:-10])
    (folder / "text.rdt").write_text("This is no recording at all.")
    return folder


@pytest.fixture
def stand_in(tmp_path: Path):
    """Makes a shell script that stands for the binary."""

    def write(script: str) -> Path:
        file = tmp_path / "stand in" / "rdt-host"
        file.parent.mkdir()
        file.write_text(f"#!/bin/sh\n{script}\n")
        file.chmod(0o755)
        return file

    return write
