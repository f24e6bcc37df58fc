"""Tensors index as nested lists do, fetches pair targets by key, and a wrong argument is never a trap."""

from collections.abc import Callable
from typing import Any

import rdt

from . import raises

CUBE = [[[100 * i + 10 * j + k for k in range(4)] for j in range(3)] for i in range(2)]


@rdt.actor
class Viewer:
    def indexing(self) -> None:
        cube = rdt.tensor(CUBE, "I32")
        assert (cube.shape, cube.dtype, len(cube), cube.tolist()) == ((2, 3, 4), "I32", 2, CUBE)
        assert cube[-1, 2, 3].tolist() == 123 and cube[1, 1:].tolist() == CUBE[1][1:]
        assert cube[..., 1].tolist() == [[row[1] for row in plane] for plane in CUBE]
        assert cube[:, -1, 1:99:2].tolist() == [plane[-1][1::2] for plane in CUBE]
        assert cube[[1, 0, -1], 2].tolist() == [CUBE[1][2], CUBE[0][2], CUBE[1][2]]
        assert cube[[1, 0]][0].tolist() == CUBE[1] and cube[[1, 0]][:, 1].tolist() == [CUBE[1][1], CUBE[0][1]]
        assert cube[None, :, None, 0].shape == (1, 2, 1, 4) and cube[:, 2:1].tolist() == [[], []]
        assert [plane.tolist() for plane in cube] == CUBE
        assert cube.reshape(-1, 4).permute((-1, 0))[3].tolist() == [3, 13, 23, 103, 113, 123]
        cube[0, :, 0] = rdt.tensor([7, 8, 9], "I32")
        assert [row[0] for row in cube[0].tolist()] == [7, 8, 9]
        for index in 2, (0, -4), (0, 0, 0, 0), [5]:
            with raises(IndexError):
                cube[index]
        unviewable: Any
        for unviewable in slice(None, None, -1), (0, [1]), [True, False]:
            with raises(rdt.InvalidError):
                cube[unviewable]

    def numbers(self) -> None:
        assert [rdt.tensor(value).dtype for value in (True, 1, 1.5)] == ["BOOL", "I64", "F32"]
        assert rdt.tensor([1.0, -2.5], "BF16").read() == bytes.fromhex("803f20c0")
        assert rdt.tensor([1 + 2**-8, 1 + 3 * 2**-8], "BF16").tolist() == [1.0, 1 + 2**-6]
        with raises(ValueError, "not all U8 numbers"):
            rdt.tensor([256], "U8")
        with raises(ValueError, "not all of length 1"):
            rdt.tensor([[1], [2, 3]])

    def misuse(self) -> None:
        tensor: Any = rdt.zeros(4)
        loose: Any = rdt
        steps: list[Callable[[], object]] = [
            *(lambda: tensor.fill(-1), lambda: tensor.fill(2**64), lambda: tensor.fill(1.0), lambda: tensor["a"]),
            *(lambda: tensor.write("text"), lambda: tensor.copy_from([1]), lambda: tensor.reinterpret(None)),
            *(lambda: loose.zeros("F32"), lambda: loose.zeros([-1]), lambda: loose.zeros(1, "\ud800")),
            *(lambda: loose.sleep(-1), lambda: loose.sleep(float("nan")), lambda: loose.get(1)),
            *(lambda: loose.get([None]), lambda: loose.kill("a"), lambda: loose.observe("m", "s", "1")),
            *(lambda: loose.put(tensor).fetch(into=3), lambda: loose.manual.Stream().send(tensor, None)),
            *(lambda: bool(tensor), lambda: tensor != tensor[:], lambda: tensor[0] == 0),
        ]
        for number, step in enumerate(steps):
            try:
                step()
            except (TypeError, ValueError):
                continue
            raise AssertionError(f"step {number} was accepted")
        tensor.drop()
        with raises(ValueError, "this Tensor has been dropped"):
            tensor.checksum()

    def weights(self) -> dict[str, rdt.Tensor]:
        return {"a": rdt.tensor([1, 2]), "b": rdt.tensor([3, 4])}

    def pairing(self, weights: rdt.Ref[dict[str, rdt.Tensor]]) -> None:
        mine = {name: rdt.zeros(2, "I64") for name in "ba"}
        rdt.get(weights, into=mine)
        assert (mine["a"].tolist(), mine["b"].tolist()) == ([1, 2], [3, 4])
        with raises(rdt.MismatchError, "`into` has no tensor at ['b']"):
            rdt.get(weights, into={"a": mine["a"], "c": mine["b"]})
        with raises(rdt.MismatchError, "at ['a'] landed in the target at ['b']"):
            weights.fetch(into=mine).wait()
        rdt.get(weights, into=[mine["a"], mine["b"]])
        assert mine["a"].tolist() == [1, 2]
        part = {name: tensor[1:] for name, tensor in weights.meta().get().items()}
        weights.fetch(part=part, into={name: tensor[:1] for name, tensor in mine.items()}).wait()
        assert (mine["a"].tolist(), mine["b"].tolist()) == ([2, 2], [4, 4])

    def late(self) -> rdt.Tensor:
        rdt.sleep(3600)
        return rdt.zeros(2)

    def give_up(self, late: rdt.Ref[rdt.Tensor]) -> None:
        target = rdt.zeros(2)
        with raises(rdt.TimeoutError):
            rdt.get(late, into=target, timeout=0.001)
        target.fill(1)
        rdt.cancel(late)


def check() -> None:
    a, b = Viewer.remote(), Viewer.remote()
    rdt.get([a.indexing.remote(), a.numbers.remote(), a.misuse.remote(), b.pairing.remote(a.weights.remote())])
    rdt.get(b.give_up.remote(a.late.remote()))
