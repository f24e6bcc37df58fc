"""The hooks and the fixture that pytest loads."""

from collections.abc import Generator
from pathlib import Path

import pytest

from . import _settings
from ._collection import RecordingFile
from ._failures import Recordings
from ._host import Host

RECORDINGS = pytest.StashKey[Recordings]()
SECTION = "rdt-host"


def pytest_addoption(parser: pytest.Parser) -> None:
    _settings.declare(parser)


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.suffix != ".rdt":
        return None
    # A saved failure may be partial, as when its run was killed, and would then fail every later session.
    is_saved = file_path.parent.resolve() == _settings.failures(parent.config).resolve()
    is_named = parent.session.isinitpath(file_path) or parent.session.isinitpath(file_path.parent)
    return None if is_saved and not is_named else RecordingFile.from_parent(parent, path=file_path)


@pytest.fixture
def rdt_host(request: pytest.FixtureRequest) -> Host:
    """Runs, explores and replays workloads. If the test fails, the recordings of those that failed are saved."""
    __tracebackhide__ = True
    binary, stash = _settings.binary(request.config), request.node.stash
    if RECORDINGS not in stash:
        stash[RECORDINGS] = Recordings()
    return Host(binary, stash[RECORDINGS])


# Outermost, so that an expected failure has already been marked as one.
@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed and RECORDINGS in item.stash:
        notes = "\n".join(item.stash[RECORDINGS].save_failures(_settings.failures(item.config), item.nodeid))
        # A section of the failure itself is in JUnit files too, and --show-capture does not hide it.
        if notes and (add_section := getattr(report.longrepr, "addsection", None)):
            add_section(SECTION, notes)
        elif notes:
            report.sections.append((SECTION, notes))
    return report


# The fixture's own teardown would be too early for a test that fails in the teardown of another.
@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
    try:
        return (yield)
    finally:
        if RECORDINGS in item.stash:
            item.stash[RECORDINGS].discard()
            del item.stash[RECORDINGS]
