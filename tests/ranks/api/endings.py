"""Ways for a job to end. The first argument names one, and the second a backend."""

import atexit
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import rdt
import torch
import torch.distributed as dist

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
NEXT, PREVIOUS = (RANK + 1) % SIZE, (RANK - 1) % SIZE
SMALL, LARGE = torch.ones(2), torch.ones(5000)


def odd_size():
    dist.all_reduce(LARGE if RANK == 2 else SMALL)


def odd_dtype():
    dist.all_reduce(LARGE.half() if RANK == 2 else LARGE)


def odd_op():
    dist.all_reduce(SMALL, dist.ReduceOp.MAX if RANK == 2 else dist.ReduceOp.SUM)


def odd_splits():
    dist.all_to_all_single(torch.ones(SIZE + 1), torch.ones(SIZE + 1), [2] + [1] * (SIZE - 1), [2] + [1] * (SIZE - 1))


def out_of_step():
    if RANK == 1:
        dist.all_reduce(SMALL)
    for _ in range(3):
        dist.all_reduce(SMALL)


def cycle():
    dist.send(SMALL, NEXT)
    dist.recv(SMALL, PREVIOUS)


def cycle_beside_a_busy_rank():
    if RANK < 2:
        dist.recv(LARGE, 1 - RANK)
    time.sleep(3600)


def unbatched():
    works = [dist.isend(SMALL, NEXT), dist.irecv(torch.ones(2), PREVIOUS)]
    for work in works:
        work.wait()


def crossed_groups():
    groups = [dist.new_group(), dist.new_group()]
    pairs = list(zip(groups, [SMALL, LARGE], strict=True))[:: -1 if RANK == 0 else 1]
    for work in [dist.all_reduce(x, group=group, async_op=True) for group, x in pairs]:
        work.wait()


def never_joins():
    if RANK != 1:
        dist.new_group()


def written():
    work = dist.broadcast(LARGE, 0, async_op=True)
    if RANK == 0:
        LARGE.add_(1)
    work.wait()


def written_unseen():
    values = LARGE.numpy()
    work = dist.broadcast(LARGE, 0, async_op=True)
    values[0] = 2
    work.wait()


def unwaited():
    dist.all_reduce(LARGE, async_op=True)


def raises():
    if RANK == 1:
        raise KeyError("no such layer")
    dist.barrier()


def needs_a_gpu():
    torch.cuda.set_device(RANK)


def exits():
    if RANK == 1:
        sys.exit(3)
    dist.barrier()


def crashes():
    if RANK == 1:
        os.kill(os.getpid(), signal.SIGSEGV)
    dist.barrier()


def leaves_at_once():
    dist.all_reduce(LARGE)
    os._exit(0)


def ends_late():
    def last():
        dist.all_reduce(SMALL)
        print(f"at exit {SMALL[0]:g}")

    atexit.register(last)
    threading.Thread(target=lambda: SMALL.mul_(2)).start()


def slow_rank():
    time.sleep(0.5 * RANK)
    dist.all_reduce(SMALL)
    dist.all_reduce(LARGE)


def times_out():
    group = dist.new_group(timeout=timedelta(seconds=1))
    if RANK == 1:
        time.sleep(2)
        return
    try:
        dist.all_reduce(SMALL, group=group)
    except dist.DistBackendError as error:
        print(error)


def copes_with_a_late_rank():
    group = dist.new_group(timeout=timedelta(seconds=1))
    time.sleep(2 * (RANK == 1))
    try:
        for _ in range(3):
            dist.all_reduce(SMALL, group=group)
    except dist.DistError:
        print("gave up")


def fails_alone():
    x = torch.ones(2)
    if RANK == 1:
        x.untyped_storage().resize_(0)
    try:
        dist.all_reduce(x)
    except RuntimeError:
        print("gave up")


def polls_for_a_lost_rank():
    if RANK == 1:
        time.sleep(0.3)
        rdt.faults.kill_worker(1)
        time.sleep(3600)
    future = dist.all_reduce(SMALL, async_op=True).get_future()
    while not future.done():
        time.sleep(0.01)
    print("saving a checkpoint")


def polls_a_mismatch():
    work = dist.all_reduce(torch.ones(2 + RANK), async_op=True)
    while not work.is_completed():
        time.sleep(0.01)


def unwaited_before_a_barrier():
    time.sleep(0.05 * RANK)
    dist.all_reduce(SMALL, async_op=True)
    dist.barrier()


def waits_in_a_callback():
    group = dist.new_group()
    time.sleep(0.05 * (RANK == 0))
    future = dist.all_reduce(SMALL, async_op=True).get_future()
    received = future.then(lambda _: dist.recv(torch.ones(2), PREVIOUS, group)) if RANK % 2 else future
    time.sleep(0.2)
    if RANK % 2:
        dist.send(LARGE, PREVIOUS)
    else:
        dist.recv(LARGE, NEXT)
        dist.send(torch.ones(2), NEXT, group)
    received.wait()


def calls_on_a_thread():
    group = dist.new_group(backend="gloo")
    thread = threading.Thread(target=lambda: [dist.all_reduce(LARGE, dist.ReduceOp.MAX, group) for _ in range(20)])
    thread.start()
    for _ in range(20):
        dist.all_reduce(SMALL, dist.ReduceOp.MAX)
    thread.join()


def called_later_by_a_thread():
    store = dist.distributed_c10d._get_default_store()
    if RANK == 0:
        threading.Timer(0.3, store.set, ["key", "value"]).start()
    assert store.get("key") == b"value"


def cycle_beside_an_idle_thread():
    pool = ThreadPoolExecutor(1)
    pool.submit(dist.barrier).result()
    dist.recv(SMALL, NEXT)


def sends_while_asleep():
    group = dist.new_group(timeout=timedelta(seconds=30))
    if RANK == 0:
        works = [dist.isend(SMALL, 1, group) for _ in range(2)]
        time.sleep(100)
        for work in works:
            work.wait()
    for _ in range(2 * (RANK == 1)):
        dist.recv(SMALL, 0, group)


def odd_bitwise_op():
    dist.all_reduce(LARGE.int(), dist.ReduceOp.BAND if RANK == 2 else dist.ReduceOp.BOR)


def completes_unasked():
    is_done = threading.Event()
    dist.all_reduce(LARGE, async_op=True).get_future().add_done_callback(lambda _: is_done.set())
    is_done.wait()
    assert LARGE[0] == SIZE


def compiles():
    layers = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
    model = torch.compile(torch.nn.parallel.DistributedDataParallel(layers), backend="eager")
    for _ in range(2):
        model(torch.rand(4, 2)).square().sum().backward()


def forks():
    if (child := os.fork()) == 0:
        dist.barrier()
    assert os.waitpid(child, 0)[1] != 0


def finds_its_card():
    assert rdt.zeros(4, "F32").__dlpack_device__() == (2, RANK)
    dist.all_reduce(LARGE)
    assert LARGE[0] == SIZE


def loses_a_worker():
    dist.barrier()
    if RANK == 1:
        time.sleep(0.3)
        rdt.faults.kill_worker(1)
        time.sleep(3600)
    survives()


def survives():
    """Whichever call meets a lost rank raises."""
    try:
        for _ in range(10):
            dist.all_reduce(SMALL, dist.ReduceOp.MAX)
            dist.all_reduce(LARGE, dist.ReduceOp.MAX)
            batch = [dist.P2POp(dist.isend, LARGE, NEXT), dist.P2POp(dist.irecv, torch.ones(5000), PREVIOUS)]
            for work in dist.batch_isend_irecv(batch):
                work.wait()
    except dist.DistError as error:
        print(f"saving a checkpoint after: {error}")


try:
    dist.init_process_group(sys.argv[2])
except dist.DistError:
    assert sys.argv[1] == "survives"
else:
    globals()[sys.argv[1].replace("-", "_")]()
