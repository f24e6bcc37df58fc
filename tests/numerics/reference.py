"""What torch and numpy make of casts, reductions and block scaling."""

from functools import reduce
from typing import Any

import numpy as np
import torch

from arrays import FLOATS, INTEGERS, Array, Bits

# No vector loop of torch leaves a tail of a tensor whose length is a multiple of this.
VECTOR = 256


def cast_by_scalars(values: Any, dtype: str) -> Bits:
    """torch has no vector loop for a tensor with gaps."""
    spread = torch.empty((*values.shape, 2), dtype=values.dtype)[..., 0]
    spread.copy_(values)
    return Bits.of(dtype, spread.to(FLOATS[dtype]))


def cast(source: Bits, dtype: str) -> Bits:
    """Where torch's scalar and vector loops differ, both must give a NaN, and any will do."""
    scalar = cast_by_scalars(source.floats(), dtype)
    count = source.array.size
    padded = Bits(source.dtype, np.pad(source.array.ravel(), (0, -count % VECTOR)))
    vector = Bits.of(dtype, padded.floats().to(FLOATS[dtype])[:count].reshape(source.array.shape))
    differ = scalar.array != vector.array
    assert scalar.nans()[differ].all() and vector.nans()[differ].all()
    return Bits(dtype, scalar.array, differ)


def rounded(values: Any, dtype: str) -> Bits:
    """The result of arithmetic, with one NaN for all."""
    return cast_by_scalars(torch.where(values.isnan(), torch.nan, values), dtype)


def least(a: Array, b: Array) -> Array:
    """numpy leaves open which of two zeros is less."""
    return np.where(a == b, np.where(np.signbit(a), a, b), np.minimum(a, b))


def combine(op: str, operands: list[Bits]) -> Bits:
    """In the order of the operands."""
    dtype = operands[0].dtype
    functions: dict[str, Any] = {"sum": np.add, "avg": np.add, "prod": np.multiply}
    if dtype in INTEGERS:
        functions |= {"min": np.minimum, "max": np.maximum}
        return Bits.of(dtype, reduce(functions[op], (bits.array.view(INTEGERS[dtype]) for bits in operands)))
    functions |= {"min": least, "max": lambda a, b: -least(-a, -b)}
    accumulator = torch.float64 if dtype == "F64" else torch.float32
    with np.errstate(all="ignore"):
        result = reduce(functions[op], (bits.floats().to(accumulator).numpy() for bits in operands))
        if op == "avg":
            result = result / len(operands)
    return rounded(torch.from_numpy(result), dtype)


def spread_over(scales: Any, block: tuple[int, int], shape: tuple[int, ...]) -> Any:
    """Each element's scale."""
    return scales.repeat_interleave(block[0], -2).repeat_interleave(block[1], -1)[..., : shape[-2], : shape[-1]]


def quantize(source: Bits, block: tuple[int, int]) -> tuple[Bits, Bits]:
    """The values and the scales, for a stack of matrices."""
    values = source.floats().float()
    largest = torch.nn.functional.max_pool2d(
        torch.nn.functional.pad(values.abs(), (0, -values.shape[2] % block[1], 0, -values.shape[1] % block[0])), block
    )
    scales = largest.clamp(1e-4) / 448
    return rounded(values * spread_over(1.0 / scales, block, values.shape), "F8_E4M3"), rounded(scales, "F32")


def dequantize(source: Bits, scales: Bits, block: tuple[int, int], dtype: str) -> Bits:
    return rounded(source.floats().float() * spread_over(scales.floats(), block, source.array.shape), dtype)
