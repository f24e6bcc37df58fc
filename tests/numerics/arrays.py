"""Tensors as their bits, and safetensors files of them."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

Array = np.ndarray[Any, Any]

FLOATS = {
    "F64": torch.float64,
    "F32": torch.float32,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E5M2": torch.float8_e5m2,
}
INTEGERS = {"BOOL": "?", **{f"{sign}{8 * size}": f"{sign.lower()}{size}" for sign in "UI" for size in (1, 2, 4, 8)}}


def size_of(dtype: str) -> int:
    return int(FLOATS[dtype].itemsize if dtype in FLOATS else np.dtype(INTEGERS[dtype]).itemsize)


@dataclass(frozen=True)
class Bits:
    dtype: str
    # Unsigned integers of the dtype's width.
    array: Array
    # As an expected result: where any NaN will do.
    any_nan: Array | None = None

    @staticmethod
    def of(dtype: str, values: Any) -> "Bits":
        """From a torch tensor of floats, or a numpy array."""
        size = size_of(dtype)
        if isinstance(values, torch.Tensor):
            values = values.view(getattr(torch, f"int{8 * size}")).numpy()
        return Bits(dtype, values.view(f"u{size}").copy())

    def floats(self) -> Any:
        return torch.from_numpy(self.array.view(f"i{self.array.itemsize}").copy()).view(FLOATS[self.dtype])

    def nans(self) -> Any:
        return self.floats().double().isnan().numpy()

    def complaint(self, found: Array) -> str | None:
        """How `found` differs from these bits, if it does."""
        expected = self.array.ravel()
        wrong = found != expected
        if self.any_nan is not None:
            wrong = np.where(self.any_nan.ravel(), ~Bits(self.dtype, found).nans(), wrong)
        if not wrong.any():
            return None
        first = wrong.argmax()
        return (
            f"{wrong.sum()} of {wrong.size} are wrong; element {first} is {found[first]:#x}, not {expected[first]:#x}"
        )


def save(path: Path, tensors: dict[str, Bits], metadata: dict[str, str]) -> None:
    header: dict[str, object] = {"__metadata__": metadata}
    offset = 0
    for name, bits in tensors.items():
        end = offset + bits.array.nbytes
        header[name] = {"dtype": bits.dtype, "shape": bits.array.shape, "data_offsets": [offset, end]}
        offset = end
    text = json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.writelines(bits.array.tobytes() for bits in tensors.values())


def load(path: Path) -> dict[str, Array]:
    """Each tensor's bits, on one axis."""
    content = memoryview(path.read_bytes())
    start = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(bytes(content[8:start]))
    header.pop("__metadata__", None)
    tensors = {}
    for name, entry in header.items():
        first, end = entry["data_offsets"]
        tensors[name] = np.frombuffer(content[start + first : start + end], f"u{size_of(entry['dtype'])}")
    return tensors
