"""Run, explore and replay rdt-host workloads from pytest, through the fixture `rdt_host`."""

from ._binary import HostError
from ._host import Host
from ._outcome import Finding, Outcome, Step

__all__ = ["Finding", "Host", "HostError", "Outcome", "Step"]
