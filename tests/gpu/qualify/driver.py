"""The CUDA driver through ctypes, for the programs that share no code with rdt-host."""

from __future__ import annotations

import ctypes

CU_CTX_SCHED_SPIN = 1
CU_STREAM_NON_BLOCKING = 1


def call(library: ctypes.CDLL, name: str, *arguments: object) -> None:
    status = library[name](*arguments)
    if status != 0:
        raise SystemExit(f"{name} gave error {status}")


class Card:
    """A card whose context is current, with one stream whose waits spin."""

    def __init__(self, ordinal: int) -> None:
        self.driver = ctypes.CDLL("libcuda.so.1")
        self.stream = ctypes.c_void_p()
        card = ctypes.c_int()
        context = ctypes.c_void_p()
        call(self.driver, "cuInit", 0)
        call(self.driver, "cuDeviceGet", ctypes.byref(card), ordinal)
        call(self.driver, "cuDevicePrimaryCtxSetFlags_v2", card, CU_CTX_SCHED_SPIN)
        call(self.driver, "cuDevicePrimaryCtxRetain", ctypes.byref(context), card)
        call(self.driver, "cuCtxSetCurrent", context)
        call(self.driver, "cuStreamCreate", ctypes.byref(self.stream), CU_STREAM_NON_BLOCKING)

    def allocate(self, size: int) -> ctypes.c_uint64:
        address = ctypes.c_uint64()
        call(self.driver, "cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(size))
        return address
