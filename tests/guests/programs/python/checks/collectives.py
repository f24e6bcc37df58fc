"""Every collective, as a call and as a step of a plan, and every call that casts."""

from typing import Any

import rdt
from rdt import manual

from . import raises

SIZE = 3


def ints(*values: int) -> rdt.Tensor:
    return rdt.tensor(values, "I32")


def room(count: int) -> rdt.Tensor:
    return rdt.zeros(count, "I32")


@rdt.actor
class Member:
    def join(self, group: rdt.Group) -> None:
        self.group, self.rank = group, group.rank

    def each_collective(self, planned: bool) -> None:
        rank = self.rank
        plan = self.group.plan()
        on: rdt.Group | rdt.Plan = plan if planned else self.group
        tens = ints(10 * rank, 10 * rank + 1, 10 * rank + 2)
        summed, spread, product = ints(rank + 1, 10), ints(rank), ints(rank + 2)
        joined, share, even, uneven, dealt = room(SIZE), room(1), room(SIZE), room(SIZE * rank), room(1)
        gathered = room(SIZE) if rank == 1 else None
        ops = [
            on.all_reduce(summed),
            on.broadcast(spread, root=1),
            on.reduce(product, root=2, op="prod"),
            on.all_gather(joined, ints(rank)),
            on.reduce_scatter(share, tens, op="max"),
            on.all_to_all(even, tens),
            on.all_to_all(uneven, tens, out_splits=[rank] * SIZE, in_splits=range(SIZE)),
            on.gather(gathered, ints(rank + 4), root=1),
            on.scatter(dealt, ints(7, 8, 9) if rank == 0 else None),
            on.barrier(),
        ]
        assert all((op is None) == planned for op in ops)
        if planned:
            plan.commit()
            plan.run()
        rdt.get([op for op in ops if op is not None])

        assert summed.tolist() == [6, 30]
        assert spread.tolist() == [1]
        assert product.tolist() == [[2], [3], [24]][rank]
        assert joined.tolist() == [0, 1, 2]
        assert share.tolist() == [20 + rank]
        assert even.tolist() == [rank, 10 + rank, 20 + rank]
        assert uneven.tolist() == [[], [0, 10, 20], [1, 2, 11, 12, 21, 22]][rank]
        assert gathered is None or gathered.tolist() == [4, 5, 6]
        assert dealt.tolist() == [7 + rank]

    def on_a_stream(self) -> None:
        stream, x = manual.Stream(), manual.allocate(2, "U8")
        stream.write(x, bytes([self.rank, 5]))
        plan = self.group.plan()
        plan.all_reduce(x)
        plan.commit()
        stream.launch(plan)
        assert stream.read(x) == bytes([3, 15])

    def disagree(self, planned: bool) -> str:
        plan = self.group.plan()
        on: rdt.Group | rdt.Plan = plan if planned else self.group
        if self.rank == 1:  # noqa: SIM108
            op = on.barrier()  # the odd one
        else:
            op = on.all_reduce(room(1))  # the others
        try:
            (op or plan.begin_commit()).wait()
        except rdt.MismatchError as error:
            return str(error)
        raise AssertionError("different collectives met")

    def casts(self, source: rdt.Ref[dict[str, rdt.Tensor]]) -> None:
        # BF16 has no 257, and 256 is the even one of its neighbours.
        wide, rounded = rdt.tensor([257.0, -1.5]), [256, -1.5]
        copied, got, keyed, fetched, part, received = (rdt.zeros(2, "BF16") for _ in range(6))
        with raises(rdt.MismatchError):
            copied.copy_from(wide)
        copied.copy_from(wide, cast=True)
        rdt.get(source, into=got, cast=True)
        # One cast into a tensor allows no other.
        with raises(rdt.MismatchError):
            rdt.get(source, into=got)
        rdt.get(source, into={"w": keyed}, cast=True)
        source.fetch(into=[fetched], cast=True).wait()
        source.fetch(part=source.meta().get()["w"], into=part, cast=True).wait()

        plan, widened = self.group.plan(), rdt.zeros(2, "F64")
        plan.send(wide, to=(self.rank + 1) % SIZE)
        plan.recv(received, source=(self.rank - 1) % SIZE, cast=True)
        plan.copy(widened, received, cast=True)
        plan.commit()
        plan.run()
        assert [view.tolist() for view in (copied, got, keyed, fetched, part, received, widened)] == [rounded] * 7

    def make(self) -> dict[str, rdt.Tensor]:
        return {"w": rdt.tensor([257.0, -1.5])}

    def scale(self) -> None:
        values = [[448.0, 2.0], [-896.0, 8.0]]
        wide, narrow, back = rdt.tensor(values), rdt.zeros((2, 2), "F8_E4M3"), rdt.zeros((2, 2))
        one, by_row = rdt.zeros((1, 1)), rdt.zeros((2, 1))
        narrow.quantize_from(wide, one)
        back.dequantize_from(narrow, one)
        assert one.tolist() == [[2]] and back.tolist() == values
        back.fill(1)
        narrow.quantize_from(wide, by_row, block=(1, 2))
        back.dequantize_from(narrow, by_row, block=(1, 2))
        assert by_row.tolist() == [[1], [2]] and back.tolist() == values

    def misuse(self) -> None:
        x, out = room(SIZE), room(SIZE)
        wrong: Any = "3"
        nothing: Any = None
        for on in self.group, self.group.plan():
            with raises(TypeError, "x must be an rdt.Tensor, not None"):
                on.all_reduce(nothing)
            with raises(TypeError, "op must be a str, not None"):
                on.all_reduce(x, op=nothing)
            with raises(rdt.InvalidError, "mean"):
                on.all_reduce(x, op="mean")
            with raises(ValueError, "root must be an int from 0"):
                on.broadcast(x, root=-1)
            with raises(TypeError, "root must be an int"):
                on.reduce(x, root=wrong)
            with raises(rdt.OutOfBoundsError, "no rank 3"):
                on.broadcast(x, root=SIZE)
            with raises(rdt.InvalidError, "gather needs its out"):
                on.gather(None, x, root=self.rank)
            with raises(ValueError, "in_splits is empty"):
                on.all_to_all(out, x, in_splits=[])
            with raises(ValueError, "each of out_splits must be an int from 0"):
                on.all_to_all(out, x, out_splits=[4, -1, 0])
            with raises(TypeError, "in_splits must be a list of ints"):
                on.all_to_all(out, x, in_splits=wrong)
        with raises(ValueError, "cast=True needs `into`"):
            rdt.get(rdt.put(1), cast=True)
        with raises(ValueError, "cast=True needs `into`"):
            rdt.put(1).fetch(cast=True)
        with raises(TypeError, "block must be a pair of ints"):
            out.quantize_from(x, x, block=wrong)
        with raises(ValueError, "block must be a number of rows and one of columns"):
            out.quantize_from(x, x, block=[128])
        with raises(ValueError, "each length in block must be an int from 0"):
            out.dequantize_from(x, x, block=(128, -1))


def check() -> None:
    members = [Member.remote() for _ in range(SIZE)]
    group = rdt.Group(members)
    rdt.get([member.join.remote(group) for member in members])
    rdt.get(members[0].misuse.remote())
    for planned in False, True:
        rdt.get([member.each_collective.remote(planned) for member in members])
    rdt.get([member.on_a_stream.remote() for member in members])
    source = members[0].make.remote()
    rdt.get([member.casts.remote(source) for member in members])
    rdt.get(members[0].scale.remote())
    for key, planned in ("planned", True), ("direct", False):
        rdt.result(key, rdt.get([member.disagree.remote(planned) for member in members]))
