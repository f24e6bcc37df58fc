"""Starts the ranks, and answers them until all have exited or something has ended the job."""

from __future__ import annotations

import os
import socket
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

from rdt import Error
from rdt_native import IS_SIMULATED, actors, objects, ops, plans, wit
from rdt_native.objects import Actor, Op

from .. import host
from ..formatting import actor_of, named
from ..reports import Finding, Status
from .explaining import describe_waits, explain
from .forming import Forming, Joiner, Membership
from .hangs import Ranks, WaitGraph
from .matching import Matcher, Side
from .requests import OpenRequest, Requests
from .stores import Keys

# Once some ranks are known to hang, the others get so long to come to a stop, for the sake of the message.
_GRACE_NANOSECONDS = 10_000_000_000 if IS_SIMULATED else 1_000_000_000
# A live wait for a rank that still runs is no finding, but is shown once it has lasted between this and twice this.
_NOTE_NANOSECONDS = 15_000_000_000
# A look for a hang visits every rank. So in a large job it waits for a change for each so many ranks, or for so long.
_RANKS_PER_CHANGE = 16
_LOOK_NANOSECONDS = 100_000_000
# The tokens of the ops that are watched, besides each rank's own number.
_NEXT_CALL, _GRACE, _NOTE, _LOOK = range(1 << 32, (1 << 32) + 4)


class Job:
    def __init__(self, per_node: int) -> None:
        self.per_node = per_node
        self.actors: list[Actor] = []
        self.ranks = Ranks(per_node * wit.node_count())
        self.watched: dict[int, Op] = {}
        self.requests = Requests(_reply)
        self.matcher = Matcher(self.requests)
        self.stores: defaultdict[str, Keys] = defaultdict(lambda: Keys(self.requests))
        self.forming: dict[str, Forming] = {}
        self.groups: dict[int, Membership] = {}
        self.groups_on_node: defaultdict[int, Iterator[int]] = defaultdict(count)
        # The ranks that have given a call up, with the causes.
        self.given_up: dict[int, str] = {}
        self.backends: dict[str, bool] = {}
        # The statuses when the timer for a note was set, and the notes so far.
        self.noted_waits: dict[int, Status] = {}
        self.notes: set[str] = set()
        # Since the last look for a hang: reports of waits, exits, losses and broken groups.
        self.changes = 0

    def run(self) -> None:
        try:
            self._start()
            self._serve()
            self._check_outcome()
        except Finding as found:
            message = "\n  ".join([found.headline, *found.lines])
            host.finding(found.kind, message, [actor_of(rank) for rank in found.ranks], found.lines)

    def _start(self) -> None:
        # From now on it takes calls.
        host.driver()
        workers = self._choose_workers()
        actors.start_workers(max(workers) + 1, None)
        host.describe(self.ranks.count, [], False)
        shared = _shared_variables(self.ranks.count, self.per_node)
        for rank, worker in enumerate(workers):
            options = actors.SpawnOptions.new()
            options.worker(worker)
            options.name(actor_of(rank))
            self.actors.append(actors.spawn("rank", options, [], []))
            own = {"RANK": rank, "ROLE_RANK": rank, "GROUP_RANK": rank // self.per_node}
            variables = shared | {name: str(it) for name, it in own.items()} | {"LOCAL_RANK": str(rank % self.per_node)}
            self._watch(rank, actors.invoke(self.actors[rank], "run", None, [variables], []).fetch(None))
        self._watch(_NEXT_CALL, actors.next_event())

    def _choose_workers(self) -> list[int]:
        """A node's first workers have its first devices, so a rank's worker has the card that LOCAL_RANK names."""
        on_node: list[list[int]] = [[] for _ in range(self.ranks.count // self.per_node)]
        missing, worker = self.ranks.count, 0
        while missing:
            own = on_node[wit.worker_node(worker)]
            if len(own) < self.per_node:
                own.append(worker)
                missing -= 1
            worker += 1
        return [worker for own in on_node for worker in own]

    def _watch(self, token: int, op: Op) -> None:
        self.watched[token] = op
        wit.watch(op, token)

    def _serve(self) -> None:
        while len(self.ranks.gone) < self.ranks.count:
            is_grace_over = is_look_due = False
            for token in ops.wait_watched(True, None):
                op = self.watched.pop(token)
                if token == _NEXT_CALL:
                    self._take_calls()
                elif token == _NOTE:
                    self._note_long_waits()
                elif token == _GRACE:
                    is_grace_over = True
                elif token == _LOOK:
                    is_look_due = True
                else:
                    self._take_rank_end(token, op)
            if not self.ranks.waiting:
                self.changes = 0
            elif is_grace_over or is_look_due or self.changes * _RANKS_PER_CHANGE >= self.ranks.count:
                self._look_for_hang(is_grace_over)
            elif self.changes and _LOOK not in self.watched:
                self._watch(_LOOK, wit.timer(_LOOK_NANOSECONDS))

    def _take_calls(self) -> None:
        while accepted := actors.accept():
            call, kind = accepted
            rank, number, store, arguments = actors.take_arguments()
            request = OpenRequest(rank, number, call, kind)
            self.requests.add(request)
            if store is None:
                getattr(self, f"_on_{kind}")(request, *arguments)
            else:
                request.peers, request.needs_all = self._all_ranks, False
                getattr(self.stores[store], kind)(request, *arguments)
        self._watch(_NEXT_CALL, actors.next_event())

    def _all_ranks(self) -> range:
        return range(self.ranks.count)

    def _take_rank_end(self, rank: int, op: Op) -> None:
        try:
            op.status()
        except Error as error:
            if error.kind != "peer-lost":
                raise
            if rank not in self.ranks.exited:
                self._lose(rank, error.message)

    def _lose(self, rank: int, cause: str) -> None:
        self.ranks.lost[rank] = cause
        self.ranks.gone.add(rank)
        self.ranks.waiting.pop(rank, None)
        self._announce_losses()

    def _announce_losses(self) -> None:
        self.changes += 1
        for request in list(self.requests.open.values()):
            if request.kind == "losses":
                self.requests.answer(request, (self.ranks.lost, self.ranks.broken))
            elif request.kind != "stay":
                self._fail_if_unanswerable(request)

    def _fail_if_unanswerable(self, request: OpenRequest) -> None:
        lost = self.ranks.lost
        if request.rank in lost:
            self.requests.fail(request, "this rank was lost")
        elif request.group in self.ranks.broken:
            self.requests.fail(request, self.ranks.broken[request.group])
        elif lost and request.needs_all and (peers := lost.keys() & request.peers()):
            self.requests.fail(request, f"rank {min(peers)} was lost: {lost[min(peers)]}")

    def _look_for_hang(self, is_grace_over: bool) -> None:
        self.changes = 0
        graph = WaitGraph(self.ranks, self.groups, self.requests)
        if not graph.has_finding():
            self._set_note_timer()
            return
        if graph.is_whole() or is_grace_over:
            raise explain(graph)
        if _GRACE not in self.watched:
            self._watch(_GRACE, wit.timer(_GRACE_NANOSECONDS))

    def _set_note_timer(self) -> None:
        if self.ranks.waiting and not IS_SIMULATED and _NOTE not in self.watched:
            self.noted_waits = dict(self.ranks.waiting)
            self._watch(_NOTE, wit.timer(_NOTE_NANOSECONDS))

    def _note_long_waits(self) -> None:
        if any(self.ranks.waiting.get(rank) is status for rank, status in self.noted_waits.items()):
            note = describe_waits(self.ranks)
            if note not in self.notes:
                self.notes.add(note)
                print(note, file=sys.stderr)
        self._set_note_timer()

    def _check_outcome(self) -> None:
        lost = {rank: cause for rank, cause in self.ranks.lost.items() if rank not in self.ranks.exited}
        # In the simulator a rank is lost only on purpose, to see whether the others cope.
        if lost and not IS_SIMULATED:
            raise Error(f"the job has lost {named(lost)}: {lost[min(lost)]}", kind="peer-lost")
        if not self.groups and not self.stores and not self.ranks.lost:
            cause = "no rank called init_process_group; a process that a rank starts does not use the host's groups"
            host.warn("no-process-group", cause)

    def _on_join(
        self, request: OpenRequest, key: str, label: str, backend: str, follows_nccl: bool, *rest: Any
    ) -> None:
        joiner = Joiner(request, *rest)
        if backend not in self.backends:
            self.backends[backend] = follows_nccl
            host.describe(self.ranks.count, sorted(filter(None, self.backends)), any(self.backends.values()))
        forming = self.forming.setdefault(key, Forming(self.ranks.count))
        forming.add(joiner)
        if len(forming.joiners) == joiner.size:
            return self._form(label, self.forming.pop(key))
        self._fail_if_unanswerable(request)

    def _form(self, label: str, forming: Forming) -> None:
        members = forming.ranks()
        group = plans.create_group([self.actors[rank] for rank in members])
        self.groups[group] = Membership(label, members)
        node, *others = {rank // self.per_node for rank in members}
        on_node = None if others else next(self.groups_on_node[node])
        self.requests.answer_all([joiner.request for joiner in forming.joiners.values()], (group, members, on_node))

    def _post(self, post: Callable[[int, Side, bool], None], side: Side, group: int, heeds_tag: bool) -> None:
        if (peer := side.peer) is None:
            side.request.peers, side.request.needs_all = self.groups[group].all_members, False
        else:
            side.request.peers = lambda: [peer]
        side.request.group = group
        self._fail_if_unanswerable(side.request)
        if self.requests.is_open(side.request):
            post(group, side, heeds_tag)

    def _on_send(self, request: OpenRequest, group: int, heeds_tag: bool, *side: Any) -> None:
        self._post(self.matcher.send, Side(request, *side), group, heeds_tag)

    def _on_receive(self, request: OpenRequest, group: int, heeds_tag: bool, *side: Any) -> None:
        self._post(self.matcher.receive, Side(request, *side), group, heeds_tag)

    def _on_losses(self, request: OpenRequest, known: int) -> None:
        """It is answered once there are more lost ranks and broken groups than that."""
        if len(self.ranks.lost) + len(self.ranks.broken) > known:
            self.requests.answer(request, (self.ranks.lost, self.ranks.broken))

    def _on_give_up(self, request: OpenRequest, group: int | None, cause: str) -> None:
        """The rank has given a call up, so the others must not be blamed for waiting for it."""
        self.given_up.setdefault(request.rank, cause)
        self.requests.answer(request)
        if group is not None and group not in self.ranks.broken:
            self.ranks.broken[group] = cause
            self._announce_losses()

    def _on_withdraw(self, request: OpenRequest, number: int) -> None:
        if (withdrawn := self.requests.open.get((request.rank, number))) is not None:
            self.requests.fail(withdrawn, "it was withdrawn")
        self.requests.answer(request)

    def _on_waiting(self, request: OpenRequest, status: tuple[Any, ...] | None) -> None:
        """With no status, the rank has gone on."""
        self.ranks.waiting.pop(request.rank, None)
        if status is not None and request.rank not in self.ranks.lost:
            self.ranks.waiting[request.rank] = Status.unpacked(status)
            self.changes += 1
        self.requests.answer(request)

    def _on_exit(self, request: OpenRequest, status: tuple[Any, ...]) -> None:
        self.ranks.waiting.pop(request.rank, None)
        self.ranks.exited[request.rank] = Status.unpacked(status)
        self.ranks.gone.add(request.rank)
        self.changes += 1
        self.requests.answer(request)
        if request.rank in self.given_up:
            self._lose(request.rank, f"it has exited, after {self.given_up[request.rank]}")

    def _on_stay(self, request: OpenRequest) -> None:
        """It is never answered."""

    def _on_failure(self, request: OpenRequest, message: str) -> None:
        raise Error(message)

    def _on_finding(self, request: OpenRequest, kind: str, headline: str, lines: list[str]) -> None:
        raise Finding(kind, headline, lines, [request.rank])


def _reply(calls: list[int], outcome: object) -> None:
    value = objects.pack(outcome)
    for call in calls:
        actors.answer(call, value)


def _shared_variables(ranks: int, per_node: int) -> dict[str, str]:
    """Those of torchrun's that all ranks have in common."""
    address = socket.gethostname() if ranks > per_node and not IS_SIMULATED else "127.0.0.1"
    return {
        "WORLD_SIZE": str(ranks),
        "ROLE_WORLD_SIZE": str(ranks),
        "LOCAL_WORLD_SIZE": str(per_node),
        "GROUP_WORLD_SIZE": str(ranks // per_node),
        "ROLE_NAME": "default",
        "MASTER_ADDR": os.environ.get("MASTER_ADDR", address),
        "MASTER_PORT": os.environ.get("MASTER_PORT", "29500"),
        "TORCHELASTIC_RESTART_COUNT": "0",
        "TORCHELASTIC_MAX_RESTARTS": "0",
        "TORCHELASTIC_RUN_ID": "none",
        # Nothing listens on the port, so a process that a rank spawns must serve its own store.
        "TORCHELASTIC_USE_AGENT_STORE": "False",
        "TORCH_NCCL_ASYNC_ERROR_HANDLING": os.environ.get("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1"),
    }
