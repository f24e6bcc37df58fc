"""The safetensors format."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from . import _wit
from ._checks import wrong_type
from ._errors import UsageError
from ._files import Input, Output, OutputFile
from ._handle import Handle, unwrap
from ._tensors import Tensor, zeros


@dataclass(frozen=True, kw_only=True, slots=True)
class ModelEntry:
    """What a model's headers say of one tensor."""

    name: str
    dtype: str
    shape: tuple[int, ...]


class Model(Handle):
    """The checked headers of a safetensors model."""

    __slots__ = ()
    _handle: _wit.Model

    def __init__(self, handle: _wit.Model) -> None:
        self._handle = handle

    @staticmethod
    def open(source: str | Input) -> Model:
        """Opens an input, or the one of this name: a `.safetensors` file, an index with its shards, or their folder."""
        found = Input.open(source) if isinstance(source, str) else source
        if found is None and isinstance(source, str):
            raise UsageError(f"this workload needs --input {source}=PATH")
        return Model(_wit.Model.open(unwrap(found, Input, "source")))

    def entries(self) -> list[ModelEntry]:
        """Every tensor, sorted by name."""
        return [ModelEntry(name=name, dtype=dtype, shape=tuple(shape)) for name, dtype, shape in self._handle.entries()]

    def metadata(self) -> dict[str, str]:
        """The headers' free-form `__metadata__`."""
        return dict(self._handle.metadata())

    def load(self, name: str, offset: int, view: Tensor) -> None:
        """Fills a view with the named tensor's bytes, from `offset` bytes into that tensor, and waits for them."""
        self._handle.load(name, offset, unwrap(view, Tensor, "view"))

    def load_each(self, loads: Iterable[tuple[str, int, Tensor]]) -> None:
        """What `load` does for each `(name, offset, view)`, with one host call and one wait for them all."""
        names, offsets, views = [], [], []
        for name, offset, view in loads:
            names.append(name)
            offsets.append(offset)
            views.append(unwrap(view, Tensor, "each view"))
        self._handle.load_each(names, offsets, views)


def load_safetensors(source: str | Input) -> dict[str, Tensor]:
    """Loads a whole model straight into device memory. A `str` is the name in `--input name=PATH`."""
    model = Model.open(source)
    tensors = {name: zeros(shape, dtype) for name, dtype, shape in model._handle.entries()}
    model.load_each((name, 0, tensor) for name, tensor in tensors.items())
    return tensors


def save_safetensors(
    file: str | OutputFile, tensors: Mapping[str, Tensor], metadata: Mapping[str, str] | None = None
) -> None:
    """Writes named tensors as a safetensors file, and finishes it. A `str` is the name in `--output name=PATH`."""
    if isinstance(file, str):
        output = Output.open(file)
        if output is None:
            raise UsageError(f"this workload needs --output {file}=PATH")
        file = output.create()
    handle = unwrap(file, OutputFile, "file")
    if not isinstance(tensors, Mapping):
        raise wrong_type("tensors", "a dict of tensors", tensors)
    views = [unwrap(view, Tensor, f"tensors[{name!r}]") for name, view in tensors.items()]
    _wit.save(handle, list(tensors), views, list((metadata or {}).items()))
    file._finished = True
