"""What a test that fails leaves behind."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from rdt_host import Host

FAILS = """
def test_it(rdt_host):
    rdt_host.run("ping-pong", "--rounds=1", sim=True).assert_passed()
    rdt_host.explore("early-release", "--buggy").assert_passed()
"""


def test_a_failure_is_saved_once_and_the_report_says_how_to_replay_it(pytester):
    pytester.makepyfile(test_a=FAILS)
    pytester.makeini("[pytest]\nrdt_host_failures = it's kept/here")
    result = pytester.runpytest("--show-capture=no", "--junit-xml=report.xml")
    result.assert_outcomes(failed=1)
    [saved] = (pytester.path / "it's kept/here").iterdir()
    assert saved.name.startswith("test_a-py-test_it-")
    result.stdout.fnmatch_lines(["*The story:", "*rdt-host run early-release --sim --seed *", f"*is {saved}"])
    assert saved.name in (pytester.path / "report.xml").read_text()
    [command] = [line for line in result.outlines if line.startswith("  rdt-host replay ")]
    assert "as recorded" in subprocess.run(command, shell=True, capture_output=True, text=True).stderr

    first = saved.read_bytes()
    pytester.runpytest().assert_outcomes(failed=1)
    assert list(saved.parent.iterdir()) == [saved]

    pytester.makepyfile(test_a=FAILS.replace("early-release", "free-under-send"))
    pytester.runpytest("test_a.py").assert_outcomes(failed=1)
    assert len(list(saved.parent.iterdir())) == 2 and saved.read_bytes() == first


def test_nothing_is_left_unless_both_the_test_and_a_run_fail(pytester, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    pytester.makepyfile("""
        import pytest

        def test_passes(rdt_host):
            rdt_host.explore("early-release", "--buggy").assert_failed()

        @pytest.mark.xfail
        def test_known(rdt_host):
            rdt_host.explore("early-release", "--buggy").assert_passed()

        def test_never_begun(rdt_host):
            rdt_host.run("no-such-workload").assert_passed()
    """)
    pytester.runpytest_subprocess().assert_outcomes(passed=1, xfailed=1, failed=1)
    assert not (pytester.path / "rdt-failures").exists() and not list(tmp_path.iterdir())


def test_under_xdist_any_test_id_gives_a_file_in_the_folder(pytester):
    pytester.makepyfile("""
        import pytest

        @pytest.mark.parametrize("name", ["../../up", "a b", "a/b", "模型" * 200])
        def test_it(rdt_host, name, tmp_path, monkeypatch):
            monkeypatch.chdir(tmp_path)
            rdt_host.explore("early-release", "--buggy").assert_passed()
    """)
    result = pytester.runpytest_subprocess("-n2", "--rdt-host-failures=-kept")
    result.assert_outcomes(failed=4)
    named = [Path(line.removeprefix("The recording is ")) for line in result.outlines if line.startswith("The record")]
    assert len(named) == 4 and set(named) == set((pytester.path / "-kept").iterdir())


def test_a_failure_in_teardown_is_saved_too(pytester):
    pytester.makepyfile("""
        import pytest

        @pytest.fixture
        def outcomes():
            yield (outcomes := [])
            outcomes[0].assert_passed()

        def test_it(outcomes, rdt_host):
            outcomes.append(rdt_host.explore("early-release", "--buggy"))
    """)
    pytester.runpytest().assert_outcomes(passed=1, errors=1)
    assert len(list((pytester.path / "rdt-failures").iterdir())) == 1


def test_a_folder_that_cannot_be_made_does_not_hide_the_failure(pytester):
    pytester.makepyfile(FAILS)
    (pytester.path / "rdt-failures").write_text("in the way")
    result = pytester.runpytest()
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*The story:", "Cannot save a recording in *rdt-failures*"])


@pytest.fixture
def endless(pytester, tmp_path):
    """A pytest whose run has begun and would not end, and the id of its host."""
    pytester.makepyfile("def test_it(rdt_host): rdt_host.run('ping-pong', '--rounds=100000000', timeout=60)")
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(
        [sys.executable, "-m", "pytest"],
        stdout=subprocess.PIPE,
        text=True,
        env=environment,
        # A shell's background job ignores SIGINT, and so would its children.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as runner:
        # The component comes first in a recording, and is smaller than this.
        while not any(file.stat().st_size > 1 << 19 for file in tmp_path.glob("*/*.rdt")):
            assert runner.poll() is None, runner.stdout.read()
            time.sleep(0.01)
        yield runner, int(Path(f"/proc/{runner.pid}/task/{runner.pid}/children").read_text())


def test_an_interrupt_ends_the_host_and_leaves_nothing(endless, pytester, tmp_path):
    runner, host = endless
    runner.send_signal(signal.SIGINT)
    runner.communicate(timeout=30)
    assert runner.returncode == pytest.ExitCode.INTERRUPTED and not Path(f"/proc/{host}").exists()
    assert not (pytester.path / "rdt-failures").exists() and not list(tmp_path.iterdir())


def test_a_killed_host_fails_the_test_and_what_it_recorded_is_saved(endless, pytester, rdt_host: Host):
    runner, host = endless
    os.kill(host, signal.SIGKILL)
    assert "was killed by signal 9" in runner.communicate(timeout=30)[0]
    [saved] = (pytester.path / "rdt-failures").iterdir()
    rdt_host.replay(saved).assert_failed("partial-recording")
