"""A program that times one small copy on the first card and the wait for it, with the driver alone.

It shares no code with rdt-host, so that a slow host cannot lower its own bar.
"""

from __future__ import annotations

import ctypes
import json
import statistics
import time

from .driver import Card

BYTES = 8
WARM_UP = 200
COPIES = 2000


def main() -> None:
    card = Card(0)
    stream = card.stream
    source = card.allocate(BYTES)
    target = card.allocate(BYTES)
    size = ctypes.c_size_t(BYTES)

    # Looked up once, to keep Python's share of each span small.
    copy = card.driver.cuMemcpyDtoDAsync_v2
    wait = card.driver.cuStreamSynchronize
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
