"""Memory that all the ranks of one machine map, through which they exchange bytes with no host call.

Each member of a group writes its call and its bytes in a slot of the group's channel, and reads the others'. That is
one *phase*. A member has two slots and uses them alternately: it writes one only after it has seen every member's last
phase, and so after all have read the one before.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import platform
import time

from .tensors import HostBytes

SMALL_BYTES = 4096
"""What a slot has room for."""

_MOST_MEMBERS = 16
# Only the pages that are used take memory.
_MOST_CHANNELS = 1024
# A slot begins with words for its phase and for whether anyone sleeps on that, and then has its signature.
_PHASE, _SLEEPERS = range(2)
_SIGNATURE = 1
_HEAD_BYTES = 64
_SLOT_BYTES = _HEAD_BYTES + SMALL_BYTES
_WORD = (1 << 32) - 1
_SPIN_SECONDS = 200e-6
_MAP_NORESERVE = 0x4000
_SYS_FUTEX, _FUTEX_WAIT, _FUTEX_WAKE = 202, 0, 1

_syscall = ctypes.CDLL(None).syscall
_syscall.argtypes = ctypes.c_long, ctypes.c_size_t, ctypes.c_int, ctypes.c_uint32, ctypes.c_void_p
_memory: mmap.mmap | None = None
_members = 0
_shares_core = False


def _start_of(number: int) -> int:
    return number * 2 * _members * _SLOT_BYTES


def reserve(ranks: int) -> None:
    """Before the ranks are forked. Only x86 shows one core's writes to another in order, and Python has no fence."""
    global _memory, _members, _shares_core
    if platform.machine() == "x86_64":
        _members, _shares_core = min(ranks, _MOST_MEMBERS), ranks > len(os.sched_getaffinity(0))
        _memory = mmap.mmap(-1, _start_of(_MOST_CHANNELS), mmap.MAP_SHARED | _MAP_NORESERVE)


def open_channel(number: int | None, rank: int, size: int) -> ShmChannel | None:
    """`number` is the group's among those whose members are all on this node."""
    if _memory is None or number is None or number >= _MOST_CHANNELS or size > _members:
        return None
    return ShmChannel(memoryview(_memory)[_start_of(number) :], rank, size)


class Slot(HostBytes):
    def __init__(self, memory: memoryview) -> None:
        super().__init__(memory[_HEAD_BYTES:])
        self.words, self.long_words = memory[:_HEAD_BYTES].cast("I"), memory[:_HEAD_BYTES].cast("q")


class ShmChannel:
    """Phases count from 1."""

    def __init__(self, memory: memoryview, rank: int, size: int) -> None:
        slots = [Slot(memory[index * _SLOT_BYTES : (index + 1) * _SLOT_BYTES]) for index in range(2 * size)]
        self.buffers = slots[:size], slots[size:]
        self.rank = rank
        self.phases_taken = self.phase_posted = self.phases_ended = 0
        # Whether the thread that takes its phases has nothing else to do, and so may spin.
        self.is_awaited = False

    def take_phases(self, count: int) -> int:
        """Gives the first."""
        self.phases_taken += count
        return self.phases_taken - count + 1

    def post(self, phase: int, signature: int) -> None:
        """The member's bytes are in its slot."""
        slot = self.buffers[phase & 1][self.rank]
        slot.long_words[_SIGNATURE] = signature
        slot.words[_PHASE] = phase & _WORD
        self.phase_posted = phase
        if slot.words[_SLEEPERS]:
            slot.words[_SLEEPERS] = 0
            _syscall(_SYS_FUTEX, slot.address - _HEAD_BYTES, _FUTEX_WAKE, _MOST_MEMBERS, None)

    def _first_missing(self, phase: int) -> Slot | None:
        word = phase & _WORD
        for slot in self.buffers[phase & 1]:
            if slot.words[_PHASE] != word:
                return slot
        return None

    def is_ready(self, phase: int) -> bool:
        """Whether this member can post it or, once it has, whether all have."""
        return self._first_missing(phase) is None if self.phase_posted == phase else self.phases_ended == phase - 1

    def is_agreed(self, phase: int, signature: int) -> bool:
        return {slot.long_words[_SIGNATURE] for slot in self.buffers[phase & 1]} == {signature}

    def spin(self, phase: int) -> bool:
        """Whether all members come within a time that is too short to sleep for."""
        end = time.perf_counter() + _SPIN_SECONDS
        while self._first_missing(phase) is not None:
            if time.perf_counter() >= end:
                return False
            if _shares_core:
                os.sched_yield()
        return True

    def sleep(self, phase: int, seconds: float) -> None:
        """Until a member comes. In the rare case that it misses the mark of a sleeper, this lasts all that time."""
        slot = self._first_missing(phase)
        if slot is not None:
            slot.words[_SLEEPERS] = 1
            # The slot was last written two phases ago, if ever.
            before = max(phase - 2, 0) & _WORD
            timeout = (ctypes.c_long * 2)(0, int(seconds * 1e9))
            _syscall(_SYS_FUTEX, slot.address - _HEAD_BYTES, _FUTEX_WAIT, before, timeout)
