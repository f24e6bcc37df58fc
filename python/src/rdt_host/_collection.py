"""Recordings as tests."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from . import _settings
from ._binary import HostError
from ._host import Host


class RecordingFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        yield ReplayItem.from_parent(self, name="replay")


class ReplayItem(pytest.Item):
    def runtest(self) -> None:
        try:
            Host(_settings.binary(self.config), None).replay(self.path).assert_replayed()
        except (AssertionError, HostError) as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None

    def reportinfo(self) -> tuple[Path, int, str]:
        # A skip needs a line number.
        return self.path, 0, f"replay of {self.path.name}"
