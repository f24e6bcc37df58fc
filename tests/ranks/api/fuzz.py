"""Random calls with bad arguments, in programs that may differ between ranks. The arguments are a seed and a count.

Each of that many rounds has its own group, waits only briefly, and then aborts the group. The last round waits as a
script would, so a program that cannot end there must be a finding. Rank 0 prints the number of each round.
"""

import os
import random
import sys
import traceback
import warnings
from datetime import timedelta

import torch
import torch.distributed as dist

warnings.simplefilter("ignore")
SEED, ROUNDS = map(int, sys.argv[1:])
BRIEFLY = timedelta(milliseconds=20)
dist.init_process_group("gloo")
RANK, SIZE = dist.get_rank(), dist.get_world_size()
DTYPES = [getattr(torch, name) for name in ("float16", "int64", "uint8", "uint16", "bool", "complex64", "float8_e5m2")]
OPS = list(dist.ReduceOp.RedOpType.__members__.values())
# In the SDK's own lines, these are slips and not refusals, unless the line raises them itself.
SLIPS = AssertionError, AttributeError, LookupError, ArithmeticError, TypeError, ValueError, StopIteration, NameError


class Program:
    """Ranks that give it the same seed make the same calls."""

    def __init__(self, seed, group, is_last):
        self.draw, self.group, self.is_last = random.Random(seed), group, is_last
        self.size = group.size()
        self.dtype, self.length = torch.float32, 0

    def usually(self, good, *bad):
        return self.draw.choice(bad) if self.draw.random() < 0.15 else good

    def tensor(self, rows=1):
        x = torch.ones(self.usually(rows * self.length, 0, 1, 7), dtype=self.usually(self.dtype, torch.int32))
        odd = [
            lambda: x.new_ones(()),
            lambda: x.new_ones(len(x), 2)[:, 0],
            lambda: x.new_ones(1).expand(len(x)),
            lambda: x.view(1, -1) if len(x) else x.view(0, 0),
            lambda: x.float().requires_grad_(),
            lambda: x.to(torch.complex64).conj(),
            lambda: x.float().to_sparse() if self.is_last else x,
            lambda: x.to("meta"),
            lambda: None,
        ]
        return self.usually(lambda: x, *odd)()

    def tensors(self):
        return [self.tensor() for _ in range(self.usually(self.size, 0, 1, self.size + 1))]

    def rank(self):
        return self.usually(self.draw.randrange(self.size), -1, self.size, 2**31 - 1, 2**70, 0.5, "0")

    def op(self):
        return self.draw.choice([dist.ReduceOp.SUM, self.draw.choice(OPS)])

    def splits(self):
        even = [self.length] * self.size
        return self.usually(even, None, [], even[1:], [-1, *even[1:]], [sum(even), *[0] * (self.size - 1)], [2**62] * 4)

    def collective(self):
        self.dtype = self.draw.choice([torch.float32, self.draw.choice(DTYPES)])
        self.length = self.draw.choice([0, 1, 3, 1500])
        root, op, size = self.rank(), self.op(), self.size
        # The same numbers are drawn at the root and elsewhere.
        at_root = self.tensors()
        at_root = at_root if self.group.rank() == root else None
        splits = {"output_split_sizes": self.splits(), "input_split_sizes": self.splits()}
        calls = [
            (dist.barrier, {}),
            (dist.all_reduce, {"op": op}, 1),
            (dist.reduce, {"op": op, "group_dst": root}, 1),
            (dist.broadcast, {"group_src": root}, 1),
            (dist.all_gather, {}, list, 1),
            (dist.all_gather_into_tensor, {}, size, 1),
            (dist.reduce_scatter, {"op": op}, 1, list),
            (dist.reduce_scatter_tensor, {"op": op}, 1, size),
            (dist.gather, {"gather_list": at_root, "group_dst": root}, 1),
            (dist.scatter, {"scatter_list": at_root, "group_src": root}, 1),
            (dist.all_to_all, {}, list, list),
            (dist.all_to_all_single, splits, size, size),
        ]
        function, keywords, *shapes = self.draw.choice(calls)
        arguments = [self.tensors() if shape is list else self.tensor(shape) for shape in shapes]
        is_async = not self.is_last or self.draw.random() < 0.5
        return [function(*arguments, **keywords, group=self.group, async_op=is_async)]

    def message(self):
        """Before the last round, all have the same elements and tag, since any difference ends the job."""
        sender, receiver = self.rank(), self.rank()
        x, tag = torch.ones(1500), 0
        if self.is_last:
            x, tag = self.tensor(), self.usually(0, 1, -1, 2**40, None, [])
        source = self.usually(sender, None)
        if self.draw.random() < 0.3:
            sides = (dist.isend, x, receiver), (dist.irecv, torch.ones(1500), sender)
            batch = [dist.P2POp(it, tensor, group=self.group, tag=tag, group_peer=peer) for it, tensor, peer in sides]
            return dist.batch_isend_irecv(batch)
        if self.group.rank() == sender:
            return [dist.isend(x, group=self.group, tag=tag, group_dst=receiver)]
        return [dist.irecv(x, group=self.group, tag=tag, group_src=source)] if self.group.rank() == receiver else []

    def store(self):
        store = dist.TCPStore("127.0.0.1", int(os.environ["MASTER_PORT"]))
        store = self.draw.choice([store, dist.PrefixStore("fuzz", store)])
        if not self.is_last:
            store.set_timeout(BRIEFLY)
        key = self.draw.choice(["a", "b", "", "\0", "k" * 5000, "\ud800", b"a", b"\xff", None, 3, ["a"]])
        value = self.draw.choice(["1", "x", "", b"\xff", "9" * 30, 1, -(2**63), 2**70, 0.5, None])
        keys = self.usually([key], [], key, [key, "a"])
        calls = [
            *[(name, key) for name in ("get", "delete_key", "queue_pop", "queue_len")],
            *[(name, key, value) for name in ("set", "set", "add", "append", "queue_push")],
            *[(name, keys) for name in ("wait", "check", "multi_get")],
            *[("multi_set", keys, [value]), ("compare_set", key, value, "x"), ("list_keys",)],
        ]
        name, *arguments = self.draw.choice(calls)
        answer = getattr(store, name)(*arguments)
        if name == "get" and not isinstance(answer, bytes):
            sys.exit(f"get({key!r}) gave {answer!r}")
        return []

    def run(self):
        works = []
        for _ in range(self.draw.randint(1, 3)):
            works += attempt(self.draw.choice([self.collective] * 4 + [self.message, self.store])) or []
        for work in filter(None, works):
            attempt(work.wait, *[] if self.is_last else [BRIEFLY])


def attempt(function, *arguments, **keywords):
    try:
        return function(*arguments, **keywords)
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        is_ours = "/rdt_ranks/" in frame.filename or "/rdt_native/" in frame.filename
        is_meant = (frame.line or "").startswith("raise ") or isinstance(error, UnicodeError)
        # No rank is slow, so the group's own timeout is a hang that was not found.
        if (is_ours and isinstance(error, SLIPS) and not is_meant) or "the group's timeout" in str(error):
            sys.exit("".join(traceback.format_exception(error)))
        return None


def play(number):
    draw = random.Random(f"{SEED} {number}")
    is_last = number == ROUNDS - 1
    members = sorted(draw.sample(range(SIZE), draw.choice([SIZE, SIZE, draw.randint(1, SIZE)])))
    backend, seed = draw.choice(["gloo", "nccl"]), draw.random()
    odd_rank = draw.randrange(SIZE if is_last else 4 * SIZE)
    if draw.random() < 0.2:
        attempt(dist.new_group, draw.choice([[], [0, 0], [-1], [SIZE], [0.5], ["0"], list(range(SIZE + 1))]))
    if is_last and draw.random() < 0.2 and odd_rank == RANK:
        members = members[1:]
    group = attempt(dist.new_group, members, backend=backend, timeout=timedelta(seconds=60))
    if isinstance(group, dist.ProcessGroup):
        Program(seed + (odd_rank == RANK), group, is_last).run()
        if not is_last:
            group.abort()
    dist.barrier()


for number in range(ROUNDS):
    if RANK == 0:
        print(f"round {number} begins")
    play(number)
