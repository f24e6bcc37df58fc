"""Tests the workload through the `rdt-host` on your path."""

import json
import subprocess
import unittest
from pathlib import Path
from typing import Any


class WorkloadTest(unittest.TestCase):
    def rdt_host(self, *arguments: str) -> Any:
        """The JSON document of a command that must pass."""
        command = ["rdt-host", "--json", *arguments]
        ended = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, encoding="utf-8")
        if ended.returncode != 0:
            self.fail(f"exit status {ended.returncode}\n{ended.stderr}")
        return json.loads(ended.stdout)

    def test_the_tensor_arrives_intact(self) -> None:
        # `--nodes=1` keeps the run on this machine when srun or mpirun has started the tests.
        document = self.rdt_host("run", ".", "--nodes=1")
        self.assertEqual(document["results"], {"checksum": "581dbc035b9c1d38"})

    def test_no_schedule_breaks_it(self) -> None:
        # A seed that fails is added to corpus.txt, and is tried first from then on.
        self.rdt_host("explore", ".", "--runs=100", "--corpus=corpus.txt", "--record=failure.rdt")
