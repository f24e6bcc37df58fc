"""Each form of each call, checked against what it should give. The arguments name a backend and a device."""

import os
import sys
import warnings
from datetime import timedelta

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.distributed import ReduceOp
from torch.distributed.device_mesh import init_device_mesh

warnings.simplefilter("ignore", FutureWarning)
BACKEND, DEVICE = [*sys.argv[1:], "cpu"][:2]
if DEVICE == "cuda":
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
torch.set_default_device(DEVICE)
dist.init_process_group(BACKEND)
RANK, SIZE = dist.get_rank(), dist.get_world_size()
NEXT, PREVIOUS = (RANK + 1) % SIZE, (RANK - 1) % SIZE
# Small ones and large ones take different paths.
LENGTHS = 0, 3, 5000
# Several chunks for each rank, and shares that differ in size.
LONG = (2 << 18) + 1


def of(rank, length, dtype=torch.float32):
    return ((torch.arange(length) * (rank + 2) + rank) % 7 + 1).to(dtype)


def of_all(length, dtype=torch.float32):
    return torch.stack([of(rank, length, dtype) for rank in range(SIZE)])


def same(got, wanted):
    torch.testing.assert_close(got, wanted, rtol=0, atol=0)


def raises(kind, words, function, *arguments, **keywords):
    try:
        function(*arguments, **keywords)
    except kind as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"no {kind.__name__} with {words!r}")


def fold(function, rows):
    total = rows[0]
    for row in rows[1:]:
        total = function(total, row)
    return total


def check_launch():
    assert __name__ == "__main__" and sys.modules["__main__"].RANK == RANK
    assert (os.environ["RANK"], os.environ["WORLD_SIZE"]) == (str(RANK), str(SIZE))
    assert int(os.environ["GROUP_RANK"]) * int(os.environ["LOCAL_WORLD_SIZE"]) + int(os.environ["LOCAL_RANK"]) == RANK
    assert dist.is_torchelastic_launched() and dist.get_backend() == BACKEND


def check_reductions():
    ops = {ReduceOp.SUM: torch.add, ReduceOp.PRODUCT: torch.mul, ReduceOp.MIN: torch.minimum}
    bitwise = {ReduceOp.BAND: torch.bitwise_and, ReduceOp.BOR: torch.bitwise_or, ReduceOp.BXOR: torch.bitwise_xor}
    for length in LENGTHS:
        for dtype, table in (torch.float32, ops), (torch.int64, {ReduceOp.MAX: torch.maximum, **bitwise}):
            for op, function in table.items():
                x = of(RANK, length, dtype)
                dist.all_reduce(x, op)
                same(x, fold(function, of_all(length, dtype)))
                x = of(RANK, length, dtype)
                dist.reduce(x, 1, op)
                same(x, fold(function, of_all(length, dtype)) if RANK == 1 else of(RANK, length, dtype))
                dist.reduce_scatter(x, list(of(RANK, length * SIZE, dtype).view(SIZE, length)), op)
                same(x, fold(function, of_all(length * SIZE, dtype)).view(SIZE, length)[RANK])
    for x in of(RANK, LONG), of(RANK, LONG, torch.int64), of(RANK, LONG).repeat_interleave(2)[::2]:
        dist.all_reduce(x)
        same(x, of_all(LONG, x.dtype).sum(0))
    # In the order of the ranks, the first two cancel before the rest are added.
    for length in 1, 5000:
        x = torch.full([length], [1e30, -1e30, 1.0, 0.0][min(RANK, 3)])
        dist.all_reduce(x)
        same(x, torch.ones(length))
    for dtype in torch.bfloat16, torch.float16, torch.float64, torch.uint8, torch.complex64, torch.complex128:
        x = of(RANK, 3, dtype)
        dist.all_reduce(x)
        same(x, of_all(3, dtype).sum(0).to(dtype))
    x, count, scaled = of(RANK, 3) * SIZE, of(RANK, 3, torch.int32), of(RANK, 3)
    dist.all_reduce(x, ReduceOp.AVG)
    dist.all_reduce(count, ReduceOp.AVG)
    dist.all_reduce(scaled, dist._make_nccl_premul_sum(0.5))
    same([x, count, scaled], [of_all(3).sum(0), of_all(3).sum(0).int() // SIZE, of_all(3).sum(0) / 2])
    sparse = torch.eye(SIZE)[RANK : RANK + 1].to_sparse()
    dist.all_reduce(sparse)
    same(sparse.to_dense(), torch.ones(1, SIZE))


def check_movements():
    for length in LENGTHS:
        x = of(RANK, length)
        dist.broadcast(x, SIZE - 1)
        same(x, of(SIZE - 1, length))
        x, whole = of(RANK, length), torch.zeros(SIZE, length)
        dist.all_gather(list(whole), x)
        same(whole, of_all(length))
        dist.all_gather_into_tensor(whole.zero_().view(-1), x)
        same(whole, of_all(length))
        whole.zero_()
        dist.gather(x, list(whole) if RANK == 1 else None, 1)
        same(whole, of_all(length) * (RANK == 1))
        dist.scatter(x.zero_(), list(of_all(length)) if RANK == 1 else None, 1)
        same(x, of(RANK, length))
        dist.all_to_all(list(whole), list(of_all(length) + 10 * RANK))
        same(whole, of(RANK, length) + 10 * torch.arange(SIZE)[:, None])
    uneven = [torch.zeros(rank) for rank in range(SIZE)]
    dist.all_gather(uneven, of(RANK, RANK))
    same(uneven, [of(rank, rank) for rank in range(SIZE)])
    rows = torch.zeros(RANK * SIZE, 2)
    dist.all_to_all_single(rows, torch.full((sum(range(SIZE)), 2), 1.0 * RANK), [RANK] * SIZE, list(range(SIZE)))
    same(rows[:, 1], torch.arange(1.0 * SIZE).repeat_interleave(RANK))


def check_views():
    for length in LENGTHS:
        table = of(RANK, 3 * length).view(length, 3)
        works = [dist.all_reduce(table[:, column], async_op=True) for column in (0, 2)]
        table[:, 1] = 0
        for work in works:
            work.wait()
        same(table, of_all(3 * length).sum(0).view(length, 3) * torch.tensor([1, 0, 1]))
    weight = torch.nn.Parameter(of(RANK, 6).view(2, 3).t())
    loss = weight.square().sum()
    dist.broadcast(weight, 0)
    loss.backward()
    same(weight.detach(), of(0, 6).view(2, 3).t())
    with torch.inference_mode():
        x = of(RANK, 4)
        dist.all_reduce(x[::2])
        same(x[::2], of_all(4).sum(0)[::2])
        x = of(RANK, 5000)
    dist.all_reduce(x)
    same(x, of_all(5000).sum(0))


def check_objects():
    gathered, given = [None] * SIZE, [None]
    dist.all_gather_object(gathered, {"rank": "r" * 3000 * RANK})
    assert gathered == [{"rank": "r" * 3000 * rank} for rank in range(SIZE)]
    dist.gather_object(RANK, gathered if RANK == 0 else None)
    assert RANK != 0 or gathered == list(range(SIZE))
    dist.scatter_object_list(given, [str(rank) for rank in range(SIZE)])
    assert given == [str(RANK)]
    dist.broadcast_object_list(given, 1)
    assert given == ["1"]
    if RANK < 2:
        given = [RANK]
        dist.send_object_list(given, 1) if RANK == 0 else dist.recv_object_list(given, 0)
        assert given == [0]


def check_async():
    tensors = [of(RANK, length) for length in LENGTHS * 3]
    for work in reversed([dist.all_reduce(x, async_op=True) for x in tensors]):
        assert work.wait()
    same(tensors, [of_all(length).sum(0) for length in LENGTHS * 3])
    tensors = [of(RANK, length) for length in (LONG, 3, LONG)]
    for work in [dist.all_reduce(x, ReduceOp.MAX, async_op=True) for x in tensors]:
        work.wait()
    same(tensors, [of_all(len(x)).amax(0) for x in tensors])
    futures = [dist.all_reduce(of(RANK, length), async_op=True).get_future() for length in LENGTHS]
    doubled = torch.futures.wait_all([future.then(lambda it: 2 * it.value()[0]) for future in futures])
    same(doubled, [2 * of_all(length).sum(0) for length in LENGTHS])
    x, y = of(RANK, 3), of(RANK, 5000)
    work = dist.all_reduce(x, async_op=True)
    while not work.is_completed():
        pass
    same(x, of_all(3).sum(0))
    with dist._coalescing_manager(async_ops=True) as manager:
        dist.all_reduce(x, ReduceOp.MAX)
        dist.all_reduce(y, ReduceOp.MAX)
    manager.wait()
    same(y, of_all(5000).amax(0))
    x = of(RANK, 5000)
    with dist._coalescing_manager(device=x.device, async_ops=True) as manager:
        dist.broadcast(x, 1, async_op=True)
    manager.wait()
    same(x, of(1, 5000))
    same(functional.all_reduce(of(RANK, 3), "sum", dist.group.WORLD) + 0, of_all(3).sum(0))
    if BACKEND == "nccl":
        x, whole = of(RANK, 5000), torch.zeros(SIZE * 5000)
        for work in [dist.all_reduce(x, async_op=True), dist.all_gather_into_tensor(whole, x, async_op=True)]:
            work.wait()
        same(whole, of_all(5000).sum(0).repeat(SIZE))


def check_messages():
    for length in LENGTHS:
        x = torch.zeros(length)
        batch = [dist.P2POp(dist.irecv, x, PREVIOUS), dist.P2POp(dist.isend, of(RANK, length), NEXT)]
        works = dist.batch_isend_irecv(batch)
        assert len(works) == (2 if BACKEND == "gloo" else 1)
        for work in works:
            work.wait()
        same(x, of(PREVIOUS, length))
        if RANK == 0:
            for _ in range(1, SIZE):
                sender = dist.recv(x)
                same(x, of(sender, length))
        else:
            dist.send(of(RANK, length), 0)
        dist.barrier()
    if BACKEND == "gloo":
        works = [dist.isend(of(tag, 3), NEXT, tag=tag) for tag in (1, 2)]
        for tag in 2, 1:
            dist.recv(x[:3], PREVIOUS, tag=tag)
            same(x[:3], of(tag, 3))
        for work in works:
            work.wait()
        dist.monitored_barrier()


def check_groups():
    groups = [dist.new_group(range(parity, SIZE, 2)) for parity in (0, 1)]
    x = of(RANK, 3)
    dist.all_reduce(x, group=groups[RANK % 2])
    same(x, of_all(3)[RANK % 2 :: 2].sum(0))
    dist.destroy_process_group(groups[RANK % 2])
    mesh = init_device_mesh(DEVICE, (1, SIZE), mesh_dim_names=("one", "all"))
    for name, wanted in ("one", of(RANK, 5000)), ("all", of_all(5000).sum(0)):
        x = of(RANK, 5000)
        dist.all_reduce(x, group=mesh.get_group(name))
        same(x, wanted)


def check_store():
    launchers = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    for store in dist.distributed_c10d._get_default_store(), launchers:
        store.set(f"of {RANK}", f"{RANK}")
        assert store.get(f"of {NEXT}") == b"%d" % NEXT
        assert 1 <= store.add("count", 1) <= SIZE
        store.append("all", "x")
        winner = store.compare_set("winner", "", f"{RANK}")
        dist.barrier()
        assert store.multi_get(["count", "all", "winner"]) == [b"%d" % SIZE, b"x" * SIZE, winner]
        assert store.check(["count"]) and not store.check(["count", "none"])
        raises(RuntimeError, "none", store.wait, ["none"], timedelta(milliseconds=10))
        dist.barrier()
        assert store.delete_key(f"of {RANK}") and not store.delete_key(f"of {RANK}")
        assert store.num_keys() >= 3
    assert "count" in launchers.list_keys()
    launchers.queue_push(f"for {NEXT}", f"{RANK}")
    assert launchers.queue_pop(f"for {RANK}") == b"%d" % PREVIOUS


def check_refusals():
    x = torch.zeros(SIZE + 1)
    raises(ValueError, "times the elements", dist.all_gather_into_tensor, x, x)
    raises(ValueError, "one for each rank", dist.all_gather, [x], x)
    raises(ValueError, "cannot divide", dist.all_to_all_single, x, x)
    raises(ValueError, "BAND", dist.all_reduce, x, ReduceOp.BAND)
    raises(ValueError, "meta", dist.all_reduce, x.to("meta"))
    raises(NotImplementedError, "split_group", dist.group.WORLD.split_group, [0])
    raises(ValueError, "glue", dist.new_group, backend="glue")
    world = dist.group.WORLD
    raises(TypeError, "to send to must be an int", world.send, [x], 0.5)
    raises(TypeError, "a tag must be an int", world.recv, [x], NEXT, [])
    raises(ValueError, "a tag must fit 32 bits", world.send, [x], NEXT, 1 << 40)
    store = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    raises(TypeError, "str or bytes, not list", store.delete_key, ["key"])
    raises(TypeError, "str or bytes, not int", store.set, "key", 3)
    raises(TypeError, "a list of keys", store.check, "key")
    raises(TypeError, "only an int", store.add, "key", "1")
    store.queue_push(b"only a queue", "value")
    store.set_timeout(timedelta(milliseconds=10))
    raises(dist.DistStoreError, "timeout", store.get, "only a queue")


checks = [check for name, check in list(globals().items()) if name.startswith("check_")]
for check in checks:
    check()
dist.destroy_process_group()
dist.init_process_group(BACKEND, rank=SIZE - 1 - RANK, world_size=SIZE)
first = torch.tensor([RANK])
dist.broadcast(first, 0)
assert first.item() == SIZE - 1
print(f"{len(checks)} checks passed")
