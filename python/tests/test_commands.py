"""The fixture's methods, and what they return."""

import dataclasses
import importlib.metadata
import importlib.resources
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import zstandard
from rdt_host import Host


def test_the_installed_package_is_typed_and_of_the_binarys_release(binary):
    assert importlib.resources.files("rdt_host").joinpath("py.typed").is_file()
    assert subprocess.check_output([binary, "--version"], text=True).split()[1] == importlib.metadata.version(
        "rdt-host"
    )


def test_only_the_plugin_needs_pytest():
    assert all("extra ==" in requirement for requirement in importlib.metadata.requires("rdt-host"))
    subprocess.run([sys.executable, "-c", "import sys; sys.modules['pytest'] = None; import rdt, rdt_host"], check=True)


@pytest.mark.parametrize("sim", [False, True])
def test_a_run_replays_with_its_results(rdt_host: Host, sim):
    run = rdt_host.run("ping-pong", "--rounds", "3", sim=sim, seed=5, timeout=60).assert_passed()
    assert (run.status, run.exit_code, run.error_kind, run.error_message) == ("passed", 0, None, None)
    assert (run.findings, run.warnings, run.story) == ((), (), ())
    assert (run.document["simulated"], run.document["seed"], run.document["transfers"]["completed"]) == (sim, 5, 3)
    assert run.results["checksum"] in run.printed and run.digest in run.printed
    with pytest.raises(dataclasses.FrozenInstanceError):
        run.status = "failed"

    replay = rdt_host.replay(run.recording).assert_replayed().assert_passed()
    assert (replay.results, replay.digest, replay.transcript_digest) == (run.results, run.digest, run.transcript_digest)
    with pytest.raises(AssertionError, match="expected the workload to fail, but the status is passed"):
        run.assert_failed()
    with pytest.raises(AssertionError, match="expected to replay"):
        run.assert_replayed()


def test_a_simulated_run_takes_faults(rdt_host: Host):
    def virtual_s(faults):
        run = rdt_host.run("ping-pong", "--rounds=20", sim=True, seed=5, faults=faults, record=False)
        return run.assert_passed().document["virtual_s"]

    assert virtual_s("delay") != virtual_s("none")


def test_a_failed_exploration_tells_its_story_and_a_command_that_repeats_it(rdt_host: Host):
    found = rdt_host.explore("early-release", "--buggy").assert_failed()
    found.assert_failed(found.findings[0].kind)
    assert found.findings[0].actors and len(found.findings[0].bytes) > 0
    with pytest.raises(AssertionError, match="expected to fail with deadlock"):
        found.assert_failed("deadlock")
    with pytest.raises(AssertionError) as failure:
        found.assert_passed()
    text = str(failure.value)
    assert found.error_message in text and found.story and all(step.text in text for step in found.story)

    again = subprocess.run(text.splitlines()[-1], shell=True, capture_output=True, text=True)
    assert again.returncode == 1 and found.error_message in again.stderr


def test_a_seed_that_failed_is_tried_first(rdt_host: Host, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    corpus = Path("-my seeds")
    seed = rdt_host.explore("early-release", "--buggy", corpus=corpus).assert_failed().document["seed"]
    again = rdt_host.explore("early-release", "--buggy", corpus=corpus, seed=10_000).assert_failed()
    assert (again.document["seed"], again.document["runs"]) == (seed, 1)
    fixed = rdt_host.explore("early-release", corpus=corpus, runs=5, faults="delay").assert_passed()
    assert (fixed.document["runs"], fixed.recording) == (6, None)


def bundled(name: str) -> bytes:
    return zstandard.decompress((Path(__file__).parents[2] / f"host/cli/bundled/{name}.wasm.zst").read_bytes())


def test_no_path_is_taken_for_a_flag_or_a_bundled_name(rdt_host: Host, recordings, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(recordings / "passed.rdt", "-a b.rdt")
    rdt_host.replay("-a b.rdt").assert_passed()
    for name in ["-a b.wasm", Path("ping-pong")]:
        Path(name).write_bytes(bundled("weight-sync"))
        rdt_host.run(name, "--size=64K", "--rollouts=1", outputs={"shards": "-o u=t"}).assert_passed()
        assert Path("-o u=t/rollout-0.safetensors").exists()
    run = rdt_host.run("-a b.wasm", inputs={"model": "-o u=t/rollout-0.safetensors"}, sim=True)
    assert run.assert_passed().results["tensors"] == 122
    Path("-a b.wasm").write_bytes(bundled("ping-pong"))
    run = rdt_host.run("-a b.wasm", "--rounds=1", inputs={"idle": tmp_path}, sim=True)
    assert [warning.kind for warning in run.assert_passed().warnings] == ["unused-path"]


def test_other_flags_are_passed_on_and_recording_can_be_left_out(rdt_host: Host):
    run = rdt_host.run("ping-pong", "--rounds=1", flags=["--transport", "tcp"], sim=True, record=False).assert_passed()
    assert (list(run.document["transfers"]["by_transport"]), run.recording) == (["tcp"], None)
    with pytest.raises(TypeError, match="list of words"):
        rdt_host.run("ping-pong", flags="--transport tcp")


def test_a_native_run_is_not_recorded(rdt_host: Host, tmp_path):
    script = tmp_path / "idle.py"
    script.write_text("import rdt\nrdt.main(lambda: None)\n")
    assert rdt_host.run(script, flags=["--native"], sim=True).assert_passed().recording is None


def test_nproc_is_a_keyword_and_ranks_are_not_recorded(rdt_host: Host):
    # The host would refuse --record before it looked for the script.
    for outcome in [
        rdt_host.run("absent.py", nproc=4),
        rdt_host.explore("absent.py", nproc=4),
        rdt_host.run("absent.py", flags=["--nproc_per_node=4"]),
    ]:
        assert outcome.assert_failed("bad-input").error_message == "absent.py does not exist"


def test_tests_that_a_launcher_has_started_run_alone(rdt_host: Host, monkeypatch):
    monkeypatch.setenv("SLURM_PROCID", "1")
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "2")
    live = rdt_host.run("ping-pong", "--rounds=1", flags=["--join-timeout=1s"])
    assert live.assert_passed().document["nodes"] == 1
    simulated = rdt_host.run("ping-pong", "--rounds=1", sim=True, flags=["--nodes", "2"])
    assert simulated.assert_passed().document["nodes"] == 2


def test_only_the_workloads_own_failure_is_a_failure_of_no_named_kind(rdt_host: Host, recordings):
    rdt_host.replay(recordings / "failed.rdt").assert_replayed().assert_failed()
    for outcome, kind in [
        (rdt_host.run("ping-pong", flags=["--no-such-flag"]), "usage"),
        (rdt_host.explore("ping-pong", runs=10**9, timeout=0.05), "deadline"),
        (rdt_host.replay(recordings / "cut.rdt"), "partial-recording"),
    ]:
        with pytest.raises(AssertionError, match=kind):
            outcome.assert_failed()
        assert outcome.assert_failed(kind).error_kind == kind


def test_a_divergence_is_no_failure_of_the_workload_and_its_text_stays_text(rdt_host: Host, recordings):
    failed = rdt_host.replay(recordings / "failed.rdt")
    diverged = dataclasses.replace(failed, exit_code=4, document={}, error_message="a\x1b[2J\u202eb")
    with pytest.raises(AssertionError, match=re.escape(r"a\x1b[2J\u202eb")):
        diverged.assert_failed()
