"""The message for a hang that the graph of waits shows."""

from collections import Counter
from collections.abc import Container, Iterable

from ..formatting import grouped, named
from ..reports import Dependency, Finding
from .hangs import CollectiveId, Ranks, WaitGraph

_ORDER = (
    "under NCCL's rules, a group's calls run in turn, as do all collectives, and a send blocks until its receive; "
    "make such calls in one order on every rank, or put sends and receives in one batch_isend_irecv"
)
_PASSES = (
    "every rank must run the same forward and backward passes: give all the same number of batches, or use DDP's "
    "join(); if some parameters get no gradient on a rank, give DDP find_unused_parameters=True"
)
_BUFFERS = (
    "DDP's forward pass can broadcast, so every rank must make it: give all the same number of batches, or use DDP's "
    "join(); to run the model on one rank alone, call model.module"
)
_LONGEST_CYCLE_SHOWN = 8


def explain(graph: WaitGraph) -> Finding:
    if graph.mismatched:
        return _mismatch(graph, min(graph.mismatched))
    waits = {rank: graph.ranks.waiting[rank].needs[0] for rank in sorted(graph.stuck)}
    texts = {rank: _state(graph.ranks, rank, graph.stuck) for rank in range(graph.ranks.count)}
    lines = grouped(texts)
    collectives = Counter((need.group, need.number) for need in waits.values() if need.group is not None)
    for collective, _ in collectives.most_common(1):
        lines += _earlier_difference(graph, collective)
    if any(graph.ranks.waiting[rank].is_held_by_order for rank in waits):
        lines.append(_ORDER)
    lines += _advice(waits.values())
    return Finding("deadlock", _headline(graph, waits), lines, list(waits))


def describe_waits(ranks: Ranks) -> str:
    texts = {rank: _state(ranks, rank, ranks.waiting) for rank in range(ranks.count)}
    return "\n  ".join(
        ["note: the job goes on, but some ranks have waited long for one that still runs", *grouped(texts)]
    )


def _state(ranks: Ranks, rank: int, waiting: Container[int]) -> str:
    if rank in ranks.lost:
        return f"lost: {ranks.lost[rank]}"
    if rank in ranks.exited:
        return ranks.exited[rank].text
    return ranks.waiting[rank].text if rank in waiting else "still running"


def _mismatch(graph: WaitGraph, collective: CollectiveId) -> Finding:
    group, parts = graph.groups[collective[0]], graph.parts[collective]
    texts = {
        rank: parts[rank].text if rank in parts else _state(graph.ranks, rank, graph.stuck) for rank in group.members
    }
    headline = f"collective {collective[1] + 1} of {group.label} differs between ranks"
    if len({need.signature for need in parts.values()}) == 1:
        headline += f": {max(need.mismatch for need in parts.values())}"
    lines = grouped(texts) + _earlier_difference(graph, collective) + _advice(parts.values())
    return Finding("mismatch", headline, lines, sorted(parts))


def _advice(needs: Iterable[Dependency]) -> list[str]:
    needs = list(needs)
    if any(need.through == "forward" and need.signature.startswith("broadcast") for need in needs):
        return [_BUFFERS]
    return [_PASSES] if any(need.through in ("forward", "backward") for need in needs) else []


def _earlier_difference(graph: WaitGraph, collective: CollectiveId) -> list[str]:
    """Calls that fit each other can still be different ones, after which the ranks are out of step."""
    group, number = collective
    statuses = {member: graph.ranks.status(member) for member in graph.groups[group].members}
    lines = {member: status.lines.get(group, {}) for member, status in statuses.items() if status}
    first: list[str] = []
    for earlier in sorted({it for made in lines.values() for it in made if it < number}, reverse=True):
        places = {member: made[earlier] for member, made in lines.items() if earlier in made}
        if len(set(places.values())) > 1:
            first = [f"collective {earlier + 1} had joined different lines: {'; '.join(grouped(places))}"]
        elif first:
            break
    return first


def _headline(graph: WaitGraph, waits: dict[int, Dependency]) -> str:
    conditions = {rank: graph.condition(rank, need) for rank, need in waits.items()}
    exited = {it: graph.ranks.exited.keys() & it.peers for it in set(conditions.values())}
    for rank, need in waits.items():
        gone = exited[conditions[rank]]
        if gone and graph.kind(rank, need) in ("collective", "join", "send", "receive"):
            waiters = [other for other, its in conditions.items() if not gone.isdisjoint(exited[its])]
            verbs = "waits" if len(waiters) == 1 else "wait", "has" if len(gone) == 1 else "have"
            return f"{named(waiters)} {verbs[0]} for {named(gone)}, which {verbs[1]} exited"
    keyless = [rank for rank, need in waits.items() if graph.kind(rank, need) in ("get", "wait", "queue_pop")]
    if keyless:
        return f"a key of the store that no rank can still set holds up {named(keyless)}"
    cycle = _cycle(graph, waits)
    if not cycle:
        return f"{named(waits)} can never go on"
    kinds = {graph.kind(rank, waits[rank]) for rank in cycle}
    shown = [*map(str, cycle[:_LONGEST_CYCLE_SHOWN]), *["..."] * (len(cycle) > _LONGEST_CYCLE_SHOWN), str(cycle[0])]
    if kinds <= {"send", "receive"}:
        cause = "sends and receives wait for each other"
    elif kinds == {"collective"}:
        cause = "ranks enter groups in different orders"
    else:
        cause = "ranks wait for each other"
    return f"{cause}, in the cycle of ranks {' -> '.join(shown)}"


def _cycle(graph: WaitGraph, waits: dict[int, Dependency]) -> list[int]:
    places: dict[int, int] = {}
    rank: int | None = min(waits)
    while rank is not None and rank not in places:
        places[rank] = len(places)
        peers = [peer for peer in graph.condition(rank, waits[rank]).peers if peer in waits]
        rank = next((peer for peer in peers if peer != rank), min(peers, default=None))
    return [] if rank is None else list(places)[places[rank] :]
