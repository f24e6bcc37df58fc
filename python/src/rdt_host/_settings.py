"""The options, each of which is both a flag and an ini option."""

from pathlib import Path

import pytest

from . import _binary

FAILURES = "rdt-failures"


def declare(parser: pytest.Parser) -> None:
    group = parser.getgroup("rdt-host")
    for name, kind, text in [
        ("binary", "FILE", "The rdt-host binary. Default: the one beside Python, or else on PATH."),
        ("failures", "DIR", f"Where the recordings of failures are saved. Default: {FAILURES} in the rootdir."),
    ]:
        group.addoption(f"--rdt-host-{name}", metavar=kind, help=text)
        parser.addini(f"rdt_host_{name}", text)


def binary(config: pytest.Config) -> Path:
    __tracebackhide__ = True
    return _binary.find(_path(config, "rdt_host_binary"))


def failures(config: pytest.Config) -> Path:
    return _path(config, "rdt_host_failures") or config.rootpath / FAILURES


def _path(config: pytest.Config, name: str) -> Path | None:
    """A relative path starts where it was written, whichever folder a test has moved to."""
    if flag := config.getoption(name):
        return config.invocation_params.dir / Path(flag).expanduser()
    if option := config.getini(name):
        return (config.inipath.parent if config.inipath else config.rootpath) / Path(option).expanduser()
    return None
