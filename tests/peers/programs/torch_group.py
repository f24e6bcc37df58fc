"""Forked ranks in a process group of gloo."""

import tempfile
from collections.abc import Callable

import torch.distributed as dist

from programs.ranks import Ranks


def in_group(count: int, part: Callable[[Ranks], float]) -> float:
    def joined(ranks: Ranks) -> float:
        dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=ranks.rank, world_size=count)
        outcome = part(ranks)
        ranks.barrier.wait()
        dist.destroy_process_group()
        return outcome

    with tempfile.TemporaryDirectory() as folder:
        return Ranks(count).run(joined)
