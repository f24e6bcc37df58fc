"""The programs of tests/e2e/native that need no package. The first argument names one."""

import sys

import card
import endings
import fuzz
import rdt
import runtime

PROGRAMS = {
    "card": card.check,
    "crashes": endings.crashes,
    "killed-when-idle": endings.killed_when_idle,
    "hogs": endings.hogs,
    "spins": endings.spins,
    "leaves-children": endings.leaves_children,
    "exits": endings.exits,
    "runtime": runtime.check,
    "drops-and-computes": runtime.drops_and_computes,
    "wanders": runtime.wanders,
    "fuzz": fuzz.check,
    "refusals": fuzz.check_refusals,
}


@rdt.main(workers=2, slots=8)
def main():
    PROGRAMS[sys.argv[1]](*sys.argv[2:])
