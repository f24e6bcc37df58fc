"""A program that times NCCL's all-reduce of F32 in place, with a process for each card and NCCL's own settings.

Its arguments are the library's path, the number of cards, the bytes, and how many to time.
"""

from __future__ import annotations

import ctypes
import json
import multiprocessing
import os
import sys
import time
from ctypes import c_char_p, c_int, c_size_t, c_uint

from .driver import Card, call

WARM_UP = 5
NCCL_FLOAT32 = 7
NCCL_SUM = 0
UNSET = -(2**31)


class UniqueId(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_ubyte * 128),)


class Config(ctypes.Structure):
    """`ncclConfig_t` of NCCL 2.27. All but its header and `blocking` is left unset."""

    _fields_ = (
        ("size", c_size_t),
        ("magic", c_uint),
        ("version", c_uint),
        ("blocking", c_int),
        ("kernel_sizes", c_int * 3),
        ("net_name", c_char_p),
        ("sharing_and_traffic", c_int * 2),
        ("name", c_char_p),
        ("later_settings", c_int * 4),
    )


def run_rank(rank: int, unique_id: bytes) -> float:
    """Gives the seconds that each took."""
    ranks, size, count = map(int, sys.argv[2:])
    card = Card(rank)
    nccl = ctypes.CDLL(sys.argv[1])
    config = Config(ctypes.sizeof(Config), 0xCAFEBEEF, 22700, 1, (UNSET,) * 3, None, (UNSET,) * 2, None, (UNSET,) * 4)
    communicator = ctypes.c_void_p()
    joined = (ctypes.byref(communicator), ranks, UniqueId.from_buffer_copy(unique_id), rank, ctypes.byref(config))
    call(nccl, "ncclCommInitRankConfig", *joined)
    x = card.allocate(size)
    start = 0.0
    for repeats in (WARM_UP, count):
        start = time.perf_counter()
        for _ in range(repeats):
            call(nccl, "ncclAllReduce", x, x, c_size_t(size // 4), NCCL_FLOAT32, NCCL_SUM, communicator, card.stream)
        call(card.driver, "cuStreamSynchronize", card.stream)
    return (time.perf_counter() - start) / count


def main() -> None:
    os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
    unique_id = UniqueId()
    call(ctypes.CDLL(sys.argv[1]), "ncclGetUniqueId", ctypes.byref(unique_id))
    context = multiprocessing.get_context("spawn")
    others = [context.Process(target=run_rank, args=(rank, bytes(unique_id))) for rank in range(1, int(sys.argv[2]))]
    for other in others:
        other.start()
    seconds = run_rank(0, bytes(unique_id))
    for other in others:
        other.join()
    print(json.dumps({"bytes": int(sys.argv[3]), "time_us": seconds * 1e6}))


if __name__ == "__main__":
    main()
