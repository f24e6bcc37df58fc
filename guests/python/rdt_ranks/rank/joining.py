"""Forming a group with its other members."""

from __future__ import annotations

import reprlib
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from rdt_native import IS_SIMULATED
from torch.distributed import distributed_c10d as c10d

from ..formatting import named
from . import link, shm_channel, sites, status, store
from .calls import DEFAULT_LABEL, Group, Request, asks_for_gloo

BACKEND = "rdt"
"""The name of ours, for torch and for a script that names none."""

# The default group's members, and what tells it from that of other ranks of the job.
_world: tuple[list[int], str] = [], ""


def _name_of(its_store: Any) -> str:
    while isinstance(its_store, dist.PrefixStore):
        its_store = its_store.underlying_store
    return its_store.name if isinstance(its_store, store.Store) else ""


def join(
    rank: int, size: int, ranks: list[int], backend: str, its_store: Any, name: str, title: str, timeout: timedelta
) -> Group:
    """`ranks` are the members' in the default group, and that itself has none. `title` is for messages."""
    global _world
    if ranks:
        members = [_world[0][member] for member in ranks]
        scope, label = _world[1], f"group {title} ({named(members)})"
        text = f"new_group({reprlib.repr(ranks)})"
    else:
        if not 0 <= rank < size <= link.world_size:
            raise ValueError(
                f"init_process_group was given rank {rank} of {size}, and --nproc has started {link.world_size} in all"
            )
        members = None
        scope, label = "" if size == link.world_size else _name_of(its_store), DEFAULT_LABEL
        text = f"init_process_group(world_size={size})"
    is_gloo = asks_for_gloo(backend)
    named_backend = "" if backend == c10d.Backend.UNDEFINED else str(backend)
    about = f"{scope}/{name}", label, named_backend, IS_SIMULATED and not is_gloo
    joiner = rank, size, members, is_gloo, sites.here().after(text)
    number, members, on_node = store.request(Request("join", (*about, *joiner), text), timeout.total_seconds())
    if not ranks:
        _world = members, f"{number}"
    group = Group(number, label, members, named_backend or BACKEND, timeout.total_seconds())
    group.shm = shm_channel.open_channel(on_node, rank, size)
    status.groups.append(group)
    return group
