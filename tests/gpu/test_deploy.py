"""What RDMA needs of the image and the manifest, as far as it can be checked with no container runtime."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

from qualify.bundle import CHECKOUT

CAP_IPC_LOCK = 14


def instructions(name: str) -> str:
    """A file of deploy/, without its comments and line continuations."""
    text = (CHECKOUT / "deploy" / name).read_text()
    return re.sub(r"^\s*#.*\n", "", text, flags=re.MULTILINE).replace("\\\n", "")


class Deployment(unittest.TestCase):
    def test_the_last_stage_of_the_image_has_verbs_with_providers_and_starts_by_the_entry_point(self) -> None:
        stage = instructions("Dockerfile").rpartition("\nFROM ")[2]
        [packages] = re.findall(r"apt-get install ([^&\n]*)", stage)
        self.assertLessEqual({"libibverbs1", "ibverbs-providers"}, set(packages.split()))
        self.assertIn('ENTRYPOINT ["entrypoint", "rdt-host"]', stage)

    def test_the_manifest_asks_for_rdma_and_leaves_the_entry_point_able_to_lock_memory(self) -> None:
        manifest = instructions("job.yaml")
        self.assertRegex(manifest, r"limits:\n( +\S+: \d+\n)* +rdma/\w+: [1-9]")
        self.assertIn("add: [IPC_LOCK]", manifest)
        self.assertNotRegex(manifest, r"command:|allowPrivilegeEscalation: false")

    def test_the_entry_point_gives_a_plain_user_the_capability_only_if_the_container_has_it(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        Path(folder.name).chmod(0o755)
        shutil.copy(CHECKOUT / "deploy/entrypoint", folder.name)
        environment = {"PATH": f"{folder.name}:/usr/bin:/bin:/usr/sbin:/sbin", "LD_LIBRARY_PATH": "/driver libraries"}
        if os.geteuid() != 0 or not shutil.which("setcap", path=environment["PATH"]):
            self.skipTest("it needs root and setcap")
        if not capabilities(Path("/proc/self/status").read_text()) >> CAP_IPC_LOCK & 1:
            self.skipTest("this process lacks IPC_LOCK")
        if os.statvfs(folder.name).f_flag & os.ST_NOSUID or "NoNewPrivs:\t1" in Path("/proc/self/status").read_text():
            self.skipTest("files cannot give capabilities here")
        [step] = re.findall(r"RUN (cp .*setcap .*)", instructions("Dockerfile"))
        subprocess.run(step.replace("/usr/local/bin", folder.name), shell=True, env=environment, check=True)

        for given, expected in [("-all,+ipc_lock", 1 << CAP_IPC_LOCK), ("-all", 0)]:
            # A container runtime starts a user other than root like this.
            runtime = f"setpriv --reuid 10001 --regid 10001 --clear-groups --bounding-set {given}"
            command = [*runtime.split(), "entrypoint", "cat", "/proc/self/status", "/proc/self/environ"]
            printed = subprocess.check_output(command, env=environment, cwd="/", text=True)
            self.assertEqual(capabilities(printed), expected)
            self.assertIn("LD_LIBRARY_PATH=/driver libraries\0", printed)


def capabilities(status: str) -> int:
    return int(re.findall(r"CapEff:\t(\w+)", status)[0], 16)
