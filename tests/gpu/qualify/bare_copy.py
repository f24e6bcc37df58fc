"""A program that times one small copy on the first card and the wait for it, with the driver alone.

It shares no code with rdt-host, so that a slow host cannot lower its own bar.
"""

from __future__ import annotations

import ctypes
import json
import statistics
import time

BYTES = 8
WARM_UP = 200
COPIES = 2000
CU_CTX_SCHED_SPIN = 1
CU_STREAM_NON_BLOCKING = 1


def main() -> None:
    driver = ctypes.CDLL("libcuda.so.1")

    def call(name: str, *arguments: object) -> None:
        status = driver[name](*arguments)
        if status != 0:
            raise SystemExit(f"{name} gave CUDA error {status}")

    card = ctypes.c_int()
    context = ctypes.c_void_p()
    stream = ctypes.c_void_p()
    source = ctypes.c_uint64()
    target = ctypes.c_uint64()
    size = ctypes.c_size_t(BYTES)
    call("cuInit", 0)
    call("cuDeviceGet", ctypes.byref(card), 0)
    call("cuDevicePrimaryCtxSetFlags_v2", card, CU_CTX_SCHED_SPIN)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), card)
    call("cuCtxSetCurrent", context)
    call("cuStreamCreate", ctypes.byref(stream), CU_STREAM_NON_BLOCKING)
    call("cuMemAlloc_v2", ctypes.byref(source), size)
    call("cuMemAlloc_v2", ctypes.byref(target), size)

    # Looked up once, to keep Python's share of each span small.
    copy = driver.cuMemcpyDtoDAsync_v2
    wait = driver.cuStreamSynchronize
    spans = []
    for _ in range(WARM_UP + COPIES):
        start = time.perf_counter_ns()
        status = copy(target, source, size, stream) or wait(stream)
        spans.append(time.perf_counter_ns() - start)
        if status != 0:
            raise SystemExit(f"a copy gave CUDA error {status}")
    print(json.dumps({"bytes": BYTES, "p50_us": statistics.median(spans[WARM_UP:]) / 1e3}))


if __name__ == "__main__":
    main()
