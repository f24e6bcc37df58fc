"""Which binary is used, and what is said of one that will not do."""

import sys

import pytest


@pytest.fixture(autouse=True)
def one_test(pytester):
    pytester.makepyfile("def test_it(rdt_host): rdt_host.run('ping-pong', '--rounds=1', sim=True).assert_passed()")


def test_the_flag_comes_before_the_ini_option_and_that_before_the_path(pytester, binary, stand_in, monkeypatch):
    (pytester.path / "tools").symlink_to(stand_in("echo 'from the ini' >&2; exit 101").parent)
    pytester.makeini("[pytest]\nrdt_host_binary = tools/rdt-host")
    monkeypatch.chdir(pytester.mkdir("below"))
    pytester.runpytest("..").stdout.fnmatch_lines(["*exited with 101, and gave no result", "*from the ini"])
    pytester.runpytest("..", f"--rdt-host-binary={binary}").assert_outcomes(passed=1)


def test_the_one_beside_python_comes_before_the_path(pytester, stand_in, monkeypatch):
    monkeypatch.setattr(sys, "executable", str(stand_in("""echo '{"format": 2}'""").with_name("python")))
    pytester.runpytest().stdout.fnmatch_lines(["*stand in/rdt-host writes format 2, not 1*"])


def test_a_missing_binary_fails_only_the_tests_that_need_it(pytester, monkeypatch):
    pytester.makepyfile(test_other="def test_other(): pass")
    pytester.runpytest("--rdt-host-binary=absent").stdout.fnmatch_lines(["*absent is not an executable file*"])
    monkeypatch.setenv("PATH", "/nonexistent")
    result = pytester.runpytest()
    result.assert_outcomes(passed=1, errors=1)
    result.stdout.fnmatch_lines(["*there is no rdt-host in * or on PATH*--rdt-host-binary*"])
