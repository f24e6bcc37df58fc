"""A program that times torch's cast from F32 to BF16 on the first card, as `bench` times its transfers.

Its arguments are the source's bytes, and the casts in each span.
"""

from __future__ import annotations

import importlib
import json
import statistics
import sys
import time

from .check import Json

SPANS = 5


def measure(size: int, casts: int) -> Json:
    try:
        torch = importlib.import_module("torch")
    except (ImportError, OSError) as error:
        return {"obstacle": f"{sys.executable} cannot import torch: {error}"}
    if not torch.cuda.is_available():
        return {"obstacle": f"torch {torch.__version__} has no CUDA here"}

    source = torch.randn(size // 4, dtype=torch.float32, device="cuda")
    target = source.to(torch.bfloat16)
    spans = []
    for _ in range(SPANS):
        torch.cuda.synchronize()
        start = time.perf_counter_ns()
        for _ in range(casts):
            target.copy_(source)
        torch.cuda.synchronize()
        spans.append(time.perf_counter_ns() - start)
    return {"torch": torch.__version__, "bytes": size, "gb_per_s": size * casts / statistics.median(spans)}


if __name__ == "__main__":
    print(json.dumps(measure(int(sys.argv[1]), int(sys.argv[2]))))
