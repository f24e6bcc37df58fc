"""The buffers of the peers that are driven from Python."""

import mmap
from collections.abc import Iterable
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from programs.model import data_span

Bytes: TypeAlias = NDArray[np.uint8]
# The size of a pattern, or None for the model's bytes.
Content: TypeAlias = int | None

HUGE_PAGE = 2 << 20
SPOILED = 0xFF


def allocate(size: int) -> Bytes:
    """Touched, and in huge pages where the kernel gives them, as a worker's pool is."""
    pages = mmap.mmap(-1, size + 2 * HUGE_PAGE, flags=mmap.MAP_PRIVATE)
    pages.madvise(mmap.MADV_HUGEPAGE)
    whole = np.frombuffer(pages, np.uint8)
    start = -whole.ctypes.data % HUGE_PAGE
    buffer = whole[start : start + size]
    buffer.fill(SPOILED)
    return buffer


def expected(content: Content) -> Bytes:
    if content is None:
        file, offset, size = data_span()
        return np.memmap(file, np.uint8, "r", offset, size)
    # No two words are alike, so a block in the wrong place shows.
    words = np.arange(1, content // 4 + 1, dtype=np.uint32)
    words *= np.uint32(0x9E3779B1)
    return words.view(np.uint8)


def source(content: Content) -> Bytes:
    data = expected(content)
    buffer = allocate(data.size)
    np.copyto(buffer, data)
    return buffer


def numbered(number: int) -> Bytes:
    """A new buffer of 8 bytes that differs from round to round."""
    return np.array([number + 1], np.uint64).view(np.uint8)


def check(received: Iterable[Bytes], wanted: Iterable[Bytes]) -> None:
    for ours, theirs in zip(received, wanted, strict=True):
        word = np.uint8 if theirs.size % 8 else np.uint64
        if not np.array_equal(ours.view(word), theirs.view(word)):
            raise RuntimeError("a transfer gave wrong bytes")


class Targets:
    """A receiver's own buffers, and what each must come to hold."""

    def __init__(self, wanted: Bytes, count: int) -> None:
        self.wanted = wanted
        self.buffers = [allocate(wanted.size) for _ in range(count)]

    def spoil(self) -> None:
        for buffer in self.buffers:
            buffer.fill(SPOILED)

    def check(self) -> None:
        check(self.buffers, [self.wanted] * len(self.buffers))
