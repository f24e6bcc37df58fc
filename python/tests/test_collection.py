"""Recordings as tests."""

import shutil


def test_a_recording_passes_if_it_replays_whole_however_its_run_ended(pytester, recordings):
    shutil.copytree(recordings, pytester.path / "-my recordings")
    (pytester.path / ".rdt").mkdir()
    result = pytester.runpytest("-v")
    result.assert_outcomes(passed=2, failed=2)
    result.stdout.fnmatch_lines(["*/failed.rdt::replay PASSED*", "*/passed.rdt::replay PASSED*"])
    result.stdout.fnmatch_lines(["*replay of cut.rdt*", "*(partial-recording)", "  rdt-host replay *cut.rdt'"])
    result.stdout.fnmatch_lines(["*replay of text.rdt*", "*(bad-input)"])
    assert not (pytester.path / "rdt-failures").exists()


def test_saved_failures_are_collected_only_where_they_are_named(pytester, recordings):
    shutil.copytree(recordings, pytester.path / "rdt-failures")
    pytester.runpytest().assert_outcomes()
    pytester.runpytest(".").assert_outcomes()
    pytester.runpytest("rdt-failures").assert_outcomes(passed=2, failed=2)
    pytester.runpytest("rdt-failures/failed.rdt").assert_outcomes(passed=1)
    pytester.runpytest("--rdt-host-failures=elsewhere").assert_outcomes(passed=2, failed=2)


def test_a_recording_that_diverges_fails(pytester, stand_in):
    document = """{"format": 1, "status": "failed", "error": {"kind": "diverged", "message": "at step 7"},
                   "replay": {"mode": "transcript", "partial": false, "divergence": {}}}"""
    binary = stand_in(f"echo '{document}'; exit 4")
    pytester.makefile(".rdt", old="")
    result = pytester.runpytest(f"--rdt-host-binary={binary}")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*(diverged)", "at step 7"])


def test_a_recording_can_be_skipped(pytester):
    pytester.makefile(".rdt", old="")
    pytester.makeconftest("def pytest_itemcollected(item): item.add_marker('skip')")
    pytester.runpytest().assert_outcomes(skipped=1)
